"""The docs tell the truth: their code is compiled somewhere, their links lead somewhere, and no name is left out."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
SNIPPETS = ROOT / "tests/system/docs/snippets"
HEADERS = [path for path in (ROOT / "include").rglob("*") if path.is_file()]
COLUMNS = 120


def written_files(folder, *suffixes):
    """Leaves out the site, and whatever a build or a notebook has left behind."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix in suffixes
        and not path.is_relative_to(ROOT / "docs/site")
        and not any(re.fullmatch(r"\..*|build(-.*)?|out", name) for name in path.relative_to(ROOT).parent.parts)
    )


PAGES = [
    *ROOT.glob("*.md"),
    *(page for name in ("docs", "examples", "bench", "tests") for page in written_files(ROOT / name, ".md")),
]


def stripped(text):
    return "".join(f"\n{line.strip()}\n" for line in text.splitlines() if line.strip())


def stands_in(block, source):
    """Whether the stripped source has the block's lines, in order. A line `// ...` skips any number of them."""
    parts = re.split(r"^\s*// \.\.\.$", block, flags=re.MULTILINE)
    return re.search(".*?".join(re.escape(stripped(part)) for part in parts), source, re.DOTALL) is not None


def private_uses(file):
    """The lines that a user could not write, because they reach into accel's inside or into its tests."""
    found = []
    for line in file.read_text().splitlines():
        included = re.match(r'\s*#\s*include [<"](.*)[>"]', line)
        places = [(folder / included[1]).resolve() for folder in (file.parent, ROOT / "tests")] if included else []
        of_tests = any(place.is_file() and place.is_relative_to(ROOT / "tests") for place in places)
        if of_tests or re.search(r"accel/detail/|::detail\b|\bdetail::|\bnamespace detail\b", line):
            found.append(line)
    return found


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
    def test_code_stands_in_a_compiled_file_that_uses_public_names_alone(self):
        files = [*written_files(ROOT / "examples", ".cpp", ".hpp", ".cu", ".cuh"), *SNIPPETS.glob("*.cpp")]
        sources = {file: stripped(file.read_text()) for file in files}
        for page in PAGES:
            for block in re.findall(r"```(?:cpp|c\+\+|cuda)\n(.*?)```", page.read_text(), re.DOTALL):
                with self.subTest(page=page.name, code=block):
                    uses = {file: private_uses(file) for file, source in sources.items() if stands_in(block, source)}
                    self.assertTrue(uses, "No example or snippet file has these lines.")
                    self.assertIn([], uses.values(), "Only files that use private names have these lines.")

    def test_snippet_files_use_public_names_alone(self):
        for file in SNIPPETS.glob("*.cpp"):
            with self.subTest(file=file.name):
                self.assertEqual(private_uses(file), [])

    def test_prose_fits_the_columns(self):
        table_or_link = r"\s*(\|.*|([-*] |\d+\. )?\(?!?\[[^\]]*\]\([^)]*\)[).,:;]*)"
        for page in PAGES:
            with self.subTest(page=page.name):
                long = [line for line in prose(page).splitlines() if len(line) > COLUMNS]
                self.assertEqual([line for line in long if not re.fullmatch(table_or_link, line)], [])

    def test_links_lead_somewhere(self):
        for page in PAGES:
            for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub("`.*?`", "", prose(page))):
                target = page.parent / path if path else page
                with self.subTest(page=page.name, link=f"{path}#{anchor}"):
                    self.assertTrue(target.exists())
                    self.assertTrue(not anchor or anchor in anchors(target))

    def test_every_public_name_is_used(self):
        names = public_names()
        self.assertLessEqual({"launch", "ProcessGroup", "exit_stopped", "Backend", "PinnedBuffer"}, names)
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

    def test_every_released_variable_is_still_read(self):
        listed = re.findall(r"^[A-Z_]+$", (ROOT / "tests/api/variables.txt").read_text(), re.MULTILINE)
        source = "".join(header.read_text() for header in HEADERS)
        self.assertIn("ACCEL_NPROC", listed)
        self.assertEqual([name for name in listed if f'"{name}"' not in source], [])

    def test_every_variable_is_documented(self):
        read = {name for header in HEADERS for name in re.findall(r'"(ACCEL_[A-Z_]+)"', header.read_text())}
        self.assertEqual(read - set(re.findall(r"ACCEL_[A-Z_]+", prose(ROOT / "docs/variables.md"))), set())


if __name__ == "__main__":
    unittest.main()
