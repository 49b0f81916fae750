"""The docs tell the truth: their code is compiled somewhere, their links lead somewhere, and no name is left out."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
FOLDERS = [ROOT / name for name in ("docs", "examples", "bench", "tests")]
PAGES = [*ROOT.glob("*.md"), *(page for folder in FOLDERS for page in folder.rglob("*.md"))]
HEADERS = [path for path in (ROOT / "include").rglob("*") if path.is_file()]


def stripped(text):
    return "".join(f"\n{line.strip()}" for line in text.splitlines() if line.strip()) + "\n"


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def public_names(headers=HEADERS):
    """What the headers declare directly in accel or accel::cuda. It relies on their being formatted."""
    names = set()
    for header in headers:
        spaces = []
        for line in header.read_text().splitlines():
            if opened := re.match(r"namespace ?(\S*) \{", line):
                spaces.append(opened[1])
            elif line.startswith("}  // namespace"):
                spaces.pop()
            elif "::".join(spaces) in ("accel", "accel::cuda") and re.match(r"[\w\[]", line):
                line = re.sub(r"^template <.*?> ?|\[\[.*?\]\] ", "", line) if "<>" not in line else ""
                found = re.match(r"(?:class|struct|enum class|concept|using) (\w+)(?!\w|::)", line)
                found = found or re.match(r"(?!class |struct )[^(=]*[ >*&](\w+)(?:\(| =)", line)
                names.update(found.groups() if found else ())
    return names - {"operator"}


def with_its_includes(header):
    """Without the bodies, which ACCEL_COMPILED leaves out."""
    found, todo = set(), {header}
    while todo:
        found |= todo
        names = (name for one in todo for name in re.findall(r"#include <(accel/.*)>", one.read_text()))
        todo = {ROOT / "include" / name for name in names if "-inl" not in name} - found
    return found


class Pages(unittest.TestCase):
    def test_code_is_taken_from_compiled_files(self):
        files = [f for folder in FOLDERS for f in folder.rglob("*") if f.suffix in (".cpp", ".hpp", ".cu", ".cuh")]
        sources = [stripped(file.read_text()) for file in files + HEADERS]
        for page in PAGES:
            for block in re.findall(r"```(?:cpp|cuda)\n(.*?)```", page.read_text(), re.DOTALL):
                for part in re.split(r"^\s*// \.\.\.$", block, flags=re.MULTILINE):
                    with self.subTest(page=page.name, code=part):
                        self.assertTrue(any(stripped(part) in source for source in sources))

    def test_links_lead_somewhere(self):
        for page in PAGES:
            for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub("`.*?`", "", prose(page))):
                target = page.parent / path if path else page
                with self.subTest(page=page.name, link=f"{path}#{anchor}"):
                    self.assertTrue(target.exists())
                    self.assertTrue(not anchor or anchor in anchors(target))

    def test_every_public_name_is_documented_and_used(self):
        names = public_names()
        self.assertLessEqual({"launch", "ProcessGroup", "exit_stopped", "Backend", "PinnedBuffer"}, names)
        documented = set(re.findall(r"\w+", " ".join(re.findall("`(.*?)`", prose(ROOT / "docs/api.md")))))
        self.assertEqual(names - documented, set())
        uses = "".join(file.read_text() for file in (ROOT / "tests/api").iterdir())
        self.assertEqual(names - set(re.findall(r"accel::(?:cuda::)?(\w+)", uses)), set())

    def test_every_released_include_path_gives_its_names(self):
        lines = (ROOT / "tests/api/include_paths.txt").read_text().splitlines()
        listed = {path: names for path, *names in (line.split() for line in lines if not line.startswith("#"))}
        for path, names in listed.items():
            with self.subTest(path=path):
                self.assertEqual(set(names) - public_names(with_its_includes(ROOT / "include" / path)), set())
        paths = {str(header.relative_to(ROOT / "include")) for header in HEADERS}
        self.assertEqual({path for path in paths if "/detail/" not in path}, set(listed))

    def test_every_variable_is_documented(self):
        read = {name for header in HEADERS for name in re.findall(r'"(ACCEL_[A-Z_]+)"', header.read_text())}
        self.assertEqual(read - set(re.findall(r"ACCEL_[A-Z_]+", prose(ROOT / "docs/api.md"))), set())


if __name__ == "__main__":
    unittest.main()
