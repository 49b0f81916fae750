"""Follows the course as a student would: each page's commands in order, and the notebook."""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbclient
import nbformat

ROOT = Path(__file__).resolve().parents[3]
COURSE = ROOT / "examples/tutorial"


def clone(folder):
    (folder / "include").symlink_to(ROOT / "include")
    shutil.copytree(COURSE, folder / "examples/tutorial")


def pattern(shown):
    return "".join("(?:.*\n)*" if line == "..." else re.escape(line).replace(r"\.\.\.", ".*") + "\n" for line in shown)


def follow(page):
    """Returns each command with what the page shows, and what happened."""
    results = []
    with tempfile.TemporaryDirectory() as folder:
        clone(Path(folder))
        blocks = "".join(re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL))
        for entry in re.split(r"^\$ ", blocks, flags=re.MULTILINE)[1:]:
            command, *shown = entry.splitlines()
            run = subprocess.run(["bash", "-c", command], cwd=folder, capture_output=True, text=True, timeout=600)
            results.append((command, shown, run))
    return results


class Course(unittest.TestCase):
    def check(self, results):
        self.assertTrue(results)
        for command, shown, run in results:
            with self.subTest(command):
                status = re.search(r"# exits with (\d+)", command)
                self.assertEqual(run.returncode, int(status[1]) if status else 0, run.stderr)
                notices = [line for line in shown if line.startswith(("accel: ", " "))]
                self.assertRegex(run.stdout, rf"\A{pattern(line for line in shown if line not in notices)}\Z")
                self.assertRegex(run.stderr or "\n", pattern(notices) or "\n")

    def test_the_lessons_on_cpus(self):
        pages = sorted(COURSE.glob("[1-6]_*.md"))
        self.assertEqual(len(pages), 6)
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            for results in pool.map(follow, pages):
                self.check(results)

    @unittest.skipUnless(shutil.which("nvcc"), "there is no nvcc")
    def test_the_cuda_lesson_builds(self):
        self.check(follow(COURSE / "7_streams.md"))

    def test_the_notebook(self):
        notebook = nbformat.read(COURSE / "notebook.ipynb", as_version=4)
        with tempfile.TemporaryDirectory() as folder:
            clone(Path(folder))
            nbclient.execute(notebook, cwd=f"{folder}/examples/tutorial", timeout=600)
        printed = "".join(output.text for output in notebook.cells[-1].outputs)
        self.assertEqual(printed, "1 ranks: sum 1\n2 ranks: sum 3\n4 ranks: sum 10\n")


if __name__ == "__main__":
    unittest.main(verbosity=2)
