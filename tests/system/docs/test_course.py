"""Follows the course as a student would: each page's commands in order, and the notebook."""

import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

import nbclient
import nbformat

ROOT = Path(__file__).resolve().parents[3]
COURSE = ROOT / "examples/tutorial"


def clone(folder):
    for name in ("include", "src"):
        (folder / name).symlink_to(ROOT / name)
    shutil.copytree(COURSE, folder / "examples/tutorial")


def pattern(shown):
    return "".join("(?:.*\n)*" if line == "..." else re.escape(line).replace(r"\.\.\.", ".*") + "\n" for line in shown)


class Course(unittest.TestCase):
    def setUp(self):
        self.folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.folder)
        clone(self.folder)

    def follow(self, page):
        """Runs each command of a page, and compares what happens with what the page shows."""
        blocks = "".join(re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL))
        entries = re.split(r"^\$ ", blocks, flags=re.MULTILINE)[1:]
        self.assertTrue(entries)
        for entry in entries:
            command, *shown = entry.splitlines()
            run = subprocess.run(["bash", "-c", command], cwd=self.folder, capture_output=True, text=True, timeout=600)
            with self.subTest(command):
                status = re.search(r"# exits with (\d+)", command)
                self.assertEqual(run.returncode, int(status[1]) if status else 0, run.stderr)
                notices = [line for line in shown if line.startswith(("accel: ", " "))]
                self.assertRegex(run.stdout, rf"\A{pattern(line for line in shown if line not in notices)}\Z")
                self.assertRegex(run.stderr or "\n", pattern(notices) or "\n")

    def test_the_lessons_on_cpus(self):
        pages = sorted(COURSE.glob("[1-6]_*.md"))
        self.assertEqual(len(pages), 6)
        for page in [COURSE / "README.md", *pages]:
            self.follow(page)

    @unittest.skipUnless(shutil.which("nvcc"), "there is no nvcc")
    def test_the_cuda_lesson_builds(self):
        self.follow(COURSE / "7_streams.md")

    def test_the_notebook(self):
        notebook = nbformat.read(COURSE / "notebook.ipynb", as_version=4)
        nbclient.execute(notebook, cwd=f"{self.folder}/examples/tutorial", timeout=600)
        printed = "".join(output.text for output in notebook.cells[-1].outputs)
        self.assertEqual(printed, "1 ranks: sum 1\n2 ranks: sum 3\n4 ranks: sum 10\n")


if __name__ == "__main__":
    unittest.main(verbosity=2)
