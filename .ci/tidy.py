"""Runs clang-tidy on the fewest translation units of a build that cover the given files: tidy.py BUILD FILE..."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from shlex import split

ROOT = Path(__file__).resolve().parent.parent
LIBRARY = ROOT / "include"


@cache
def text_of(file: Path) -> str:
    return file.read_text()


@cache
def includes(file: Path, compiled: bool = False) -> list[str]:
    text = text_of(file)
    if compiled:
        text = re.sub(r"#ifndef ACCEL_COMPILED.*?#endif", "", text, flags=re.DOTALL)
    return re.findall(r'^#include [<"](.+?)[>"]', text, re.MULTILINE)


@cache
def find(name: str, folders: tuple[Path, ...]) -> Path | None:
    """The project's file that an include names, if it is one."""
    path = next(((folder / name).resolve() for folder in folders if (folder / name).is_file()), None)
    return path if path and path.is_relative_to(ROOT) else None


def reach(unit: Path, command: str) -> set[Path]:
    """The project's files that a unit compiles."""
    folders = [Path(word[2:]) for word in split(command) if word.startswith("-I")]
    found, todo = {unit}, [unit]
    while todo:
        file = todo.pop()
        for name in includes(file, "-DACCEL_COMPILED" in command):
            if "ACCEL_WITH_" in text_of(file) and not enabled(name, command):
                continue
            path = find(name, (file.parent, *folders))
            if path and path not in found:
                found.add(path)
                todo.append(path)
    return found


def enabled(header: str, command: str) -> bool:
    return all(f"-DACCEL_WITH_{name.upper()}" in command for name in ("nccl", "gloo") if name in header)


def narrowed(entry: dict[str, str], wanted: set[Path]) -> dict[str, str]:
    """A unity unit without the members that add nothing, so that the suite is not checked once for each backend."""
    unit = Path(entry["file"])
    if unit.parent.name != "Unity":
        return entry
    left, kept = set(wanted), []
    members = [Path(name) for name in includes(unit)]
    for member in sorted(members, key=lambda member: member not in wanted):
        if files := reach(member, entry["command"]) & left:
            kept.append(member)
            left -= files
    narrow = unit.with_name("narrowed.cxx")
    narrow.write_text("".join(f'#include "{member}"\n' for member in members if member in kept))
    return {**entry, "file": str(narrow)}


def trusting_the_library(entry: dict[str, str]) -> dict[str, str]:
    """clang-tidy leaves system headers alone, which saves a third of a unit's time. Nor does it need the bodies."""
    return {**entry, "command": entry["command"].replace(f"-I{LIBRARY} ", f"-DACCEL_COMPILED -isystem {LIBRARY} ")}


def tidy(entry: dict[str, str]) -> bool:
    words = split(entry["command"])[1:]
    flags = [word for word in words[: words.index("-o")] if not word.startswith("-Wno-")]
    command = ["clang-tidy-22", "--quiet", f"--config-file={ROOT}/.clang-tidy", entry["file"], "--", *flags]
    if Path(entry["file"]).parent == ROOT / "src":
        command.insert(1, "--checks=-misc-definitions-in-headers")  # Here the bodies are meant not to be inline.
    command += ["-Wno-unknown-pragmas", "-Wno-unknown-warning-option", "-Wno-ignored-optimization-argument"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=entry["directory"], check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    entries = json.loads((Path(sys.argv[1]) / "compile_commands.json").read_text())
    units = [(e, reach(Path(e["file"]), e["command"])) for e in entries if not e["file"].endswith(".cu")]
    wanted = {Path(name).resolve() for name in sys.argv[2:]}
    chosen = []
    while True:
        entry, files = max(units, key=lambda unit: (len(unit[1] & wanted), -len(unit[1])))
        if not files & wanted:
            break
        # The library is checked where it is first covered, and where all of its templates are used on the CPU.
        checks_library = any(file.is_relative_to(LIBRARY) or file.stem == "every_name" for file in files & wanted)
        chosen.append(narrowed(entry if checks_library else trusting_the_library(entry), wanted))
        wanted -= files
    for file in sorted(wanted):
        print(f"clang-tidy skips {file.relative_to(ROOT)}: nothing that is built here includes it")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(tidy, chosen))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
