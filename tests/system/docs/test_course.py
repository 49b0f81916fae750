"""Follows the course as a student would: each page's commands in order, the solutions, and the notebook."""

import itertools
import json
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
COURSE = ROOT / "examples/tutorial"
PAGES = sorted(COURSE.glob("[0-9][0-9]_*.md"))
ON_CPUS = range(1, 12)
MADE_BY_STUDENTS = ("build", "checkpoints", "lesson[0-9]*", "*.json")

# The mistakes that end in an error, by lesson and rank count. All others print a wrong result, or a slow one.
ERRORS = {
    (1, 3): "ranks disagree about a collective",
    (1, 8): "ranks disagree about a collective",
    (4, 1): "does not receive from this rank",
    (4, 3): "gave up on send",
    (4, 8): "gave up on send",
}


def commands(page):
    """Each command of a page, with the lines that the page shows on stdout and on stderr."""
    blocks = "".join(re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL))
    for entry in re.split(r"^\$ ", blocks, flags=re.MULTILINE)[1:]:
        command, shown = entry.split("\n", 1)
        notice = re.compile(r"^accel: .*\n(?:  .*\n)*", re.MULTILINE)
        yield command, notice.sub("", shown).splitlines(), "".join(notice.findall(shown)).splitlines()


def pattern(line, figures_differ):
    if line == "...":
        return r"(?:.*\n)*"
    parts = re.split(r" *\d+\.\d+", line) if figures_differ else [line]
    return r" *\d+\.\d+".join(map(re.escape, parts)).replace(r"\.\.\.", ".*") + r"\n"


class Course(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        clone = Path(tempfile.mkdtemp())
        cls.addClassCleanup(shutil.rmtree, clone)
        for name in ("include", "src"):
            (clone / name).symlink_to(ROOT / name)
        cls.folder = clone / "examples/tutorial"
        shutil.copytree(COURSE, cls.folder, ignore=shutil.ignore_patterns(*MADE_BY_STUDENTS))

    def shell(self, command, status=0):
        run = subprocess.run(["bash", "-c", command], cwd=self.folder, capture_output=True, text=True, timeout=900)
        self.assertEqual(run.returncode, status, run.stdout + run.stderr)
        self.assertNotRegex(run.stderr, r":\d+: warning: ")
        return run

    def follow(self, page, wanted=lambda command: True):
        """Runs a page's commands, and compares what happens with what the page shows."""
        for command, output, notices in commands(page):
            if not wanted(command):
                continue
            with self.subTest(command):
                status = re.search(r"# exits with (\d+)", command)
                run = self.shell(command, int(status[1]) if status else 0)
                differ = "# your figures will differ" in command
                self.assertRegex(run.stdout, r"\A" + "".join(pattern(line, differ) for line in output) + r"\Z")
                if notices:
                    self.assertRegex(run.stderr, r"(?:.*\n)*".join(pattern(line, differ) for line in notices))

    def test_each_page_has_its_parts(self):
        self.assertEqual(len(PAGES), 12)
        for number, page in enumerate(PAGES, 1):
            parts = (f"](pictures/{page.stem}.svg)", "\n## The mistake", "\n## Exercise\n", "\n## Problem\n")
            for part in (*parts, f"$ make lesson{number}\n", f"$ make check{number}  # exits with 2\nNot yet: "):
                with self.subTest(page=page.name, part=part):
                    self.assertTrue(part in page.read_text())

    def test_the_pages_show_what_happens(self):
        for page in [COURSE / "README.md", *PAGES, COURSE / "solutions/README.md"]:
            self.follow(page, lambda command: command != "make lesson12")

    @unittest.skipUnless(shutil.which("nvcc"), "there is no nvcc")
    def test_the_cuda_lesson_builds(self):
        self.shell("make lesson12")

    def test_the_solutions_pass(self):
        for number in range(1, len(PAGES) + 1):
            with self.subTest(number):
                self.assertRegex(self.shell(f"make solution{number}").stdout, r"Passed\.\n\Z")

    def test_no_lesson_crashes(self):
        for number, ranks, flag in itertools.product(ON_CPUS, (1, 3, 8), ("", "--mistake")):
            with self.subTest(lesson=number, ranks=ranks, flag=flag):
                error = ERRORS.get((number, ranks), "") if flag else ""
                command = f"make lesson{number} && ACCEL_NPROC={ranks} ./lesson{number} {flag}"
                run = self.shell(command, 1 if error else 0)
                self.assertIn(error, run.stderr)
                self.assertNotIn("signal", run.stderr)

    def test_buckets_overlap_unless_there_is_only_one(self):
        """It asks for an order of events in any one step, and not for a speed."""
        for flag in ("", "--mistake"):
            run = self.shell(f"make lesson6 && ACCEL_NPROC=2 ACCEL_TRACE=trace.json ./lesson6 {flag}")
            events = json.loads((self.folder / "trace.json").read_text())
            spans = {(e["name"], e["pid"], e["args"]["step"]): e for e in events if e["ph"] == "X"}
            # The first half, because a single bucket too may start just before the pass has ended.
            early = [
                spans["bucket 0", rank, step]["ts"] < span["ts"] + span["dur"] / 2
                for (name, rank, step), span in spans.items()
                if name == "backward"
            ]
            self.assertEqual(any(early), not flag)
            # Without its own thread a bucket would be as early, but would hold the pass up, and all of it be exposed.
            total, exposed = re.search(r"Communication takes (.*?) ms, of which (.*?) ms", run.stderr).groups()
            self.assertTrue(flag or total != exposed)

    def test_memory_is_as_predicted(self):
        rows = re.findall(r"([\d.]+) +([\d.]+)\n", self.shell("make lesson9 && ACCEL_NPROC=4 ./lesson9").stdout)
        self.assertEqual([float(predicted) for predicted, _ in rows], [16, 10, 7, 4])
        for predicted, measured in rows:
            self.assertAlmostEqual(float(measured), float(predicted), delta=1.4)

    def test_the_notebook(self):
        self.shell("jupyter execute --timeout 900 --output executed notebook.ipynb")
        cells = json.loads((self.folder / "executed.ipynb").read_text())["cells"]
        outputs = [output for cell in cells for output in cell.get("outputs", ())]
        printed = "".join("".join(output["text"]) for output in outputs if output["name"] == "stdout")
        on_cpus = "1 rank(s) on shm: sum 1\n2 rank(s) on shm: sum 3\n4 rank(s) on shm: sum 10\n"
        self.assertRegex(printed, re.escape(on_cpus) + r"(Skipped: .*|\d+ rank\(s\) on nccl: sum \d+)\n\Z")


if __name__ == "__main__":
    unittest.main(verbosity=2)
