"""Sphinx's configuration for `./run docs`, which first has Doxygen read the headers into build-docs/xml."""

import re
import shutil
import warnings
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.domains.cpp import CPPDomain
from sphinx.environment import BuildEnvironment
from sphinx.util.logging import getLogger

ROOT = Path(__file__).resolve().parents[2]
XML = ROOT / "build-docs/xml"
LESSONS = sorted((ROOT / "examples/tutorial").glob("[0-9]*.md"), key=lambda page: int(page.name.split("_")[0]))

project = html_title = "accel"
extensions = ["breathe", "myst_parser"]
root_doc = "README"
myst_heading_anchors = 6
highlight_language = "none"
smartquotes = False  # They would turn the -- of a flag into a dash.

breathe_projects = {"accel": XML}
breathe_default_project = "accel"
breathe_default_members = ("members",)
toc_object_entries_show_parents = "hide"
warnings.filterwarnings("ignore", ".*conceptparts")  # Breathe does not know this part of Doxygen's XML.

html_theme = "furo"
html_static_path = ["style.css"]
html_css_files = ["style.css"]
html_copy_source = html_show_copyright = html_use_index = False


def copy_pages(app: Sphinx) -> None:
    """Gives Sphinx the pages, with their navigation, and a page for each file or folder that they link to.

    A page of the manual that is missing from the navigation causes a warning. What is merely linked is an "orphan".
    """
    manual = {ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("docs/site/reference/*.rst"), *LESSONS}
    navigation = {
        "README.md": (ROOT / "docs/site/navigation.txt").read_text(),
        "docs/api.md": "```{toctree}\n:hidden:\n:glob:\nsite/reference/*\n```",
        "examples/tutorial/README.md": "```{toctree}\n:hidden:\n" + "".join(f"{p.stem}\n" for p in LESSONS) + "```",
    }
    todo, done = set(manual), set()
    while todo:
        done.add(path := todo.pop())
        name = path.relative_to(ROOT).as_posix()
        copy = Path(app.srcdir, name)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix in (".rst", ".svg", ".png", ".ipynb"):
            shutil.copy(path, copy)
            continue
        if path.suffix == ".md":
            text = f"{path.read_text()}\n{navigation.get(name, '')}\n"
            links = {(path.parent / link).resolve() for link in re.findall(r"\]\(([^)#\s]+)", text)}
            todo |= {link for link in links if link.exists() and link.is_relative_to(ROOT)} - done
            copy.write_text(text if path in manual else f"---\norphan: true\n---\n{text}")
            continue
        # MyST reads a link to `file.cpp` as one to the page `file.cpp.md`, if the file itself is not there.
        text = path.read_text() if path.is_file() else "\n".join(sorted(entry.name for entry in path.iterdir()))
        language = {".cpp": "cpp", ".hpp": "cpp", ".cu": "cuda", ".cuh": "cuda", ".py": "python"}.get(path.suffix, "")
        Path(f"{copy}.md").write_text(f"---\norphan: true\nnosearch: true\n---\n# {name}\n~~~~{language}\n{text}\n~~~~")


def check_reference(app: Sphinx, env: BuildEnvironment) -> None:
    """Warns of what Doxygen lets pass: a name that is not public, has no description, or is on no page."""
    warn = getLogger(__name__).warning
    for page in filter(lambda page: page.startswith("docs/site/reference/"), env.found_docs):
        for signature, description in env.get_doctree(page).findall(addnodes.desc):
            if "detail::" in signature.astext():
                warn("%s names accel::detail. Hide it, or extend docs/site/signatures.sed.", signature.astext())
            if not description.astext().strip():
                warn("%s has no description", signature.astext())
    shown = env.domains.standard_domain.anonlabels
    for file in XML.glob("namespaceaccel*.xml"):
        namespace = ElementTree.parse(file)
        names = {entry.get("refid"): entry.text for entry in namespace.iterfind("*/*[@refid]")}
        names |= {entry.get("id"): entry.findtext("name") for entry in namespace.iterfind(".//*[@id][@prot='public']")}
        for target, name in names.items():
            if target not in shown and name and name != "accel::cuda" and "<" not in name:  # Nor specialisations.
                warn("%s is on no page in docs/site/reference", name)


class SearchableNames(CPPDomain):
    """Keeps parameters, and all but one overload on each page, out of the search results."""

    def get_objects(self) -> Iterator[tuple[str, str, str, str, str, int]]:
        found = {}
        for entry in reversed(list(super().get_objects())):
            name, _, kind, page, *_ = entry
            if not kind.endswith("Param"):
                found[name, page] = entry
        return iter(found.values())


def setup(app: Sphinx) -> None:
    app.add_domain(SearchableNames, override=True)
    app.connect("builder-inited", copy_pages)
    app.connect("env-check-consistency", check_reference)
