"""Compares accel with its peers on this machine. `./run bench` installs and builds what this needs."""

import argparse
import json
import os
import platform
import re
import sys
from pathlib import Path

from .chart import draw
from .parts import PARTS
from .programs import Failure
from .table import Table


def machine() -> str:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"


def save(tables: list[Table], heading: str, folder: Path) -> None:
    (folder / "results.md").write_text("\n".join([heading, *(table.markdown() for table in tables)]), encoding="utf-8")
    runs = [{"title": table.title, "rows": table.rows, "runs": table.runs} for table in tables]
    (folder / "runs.json").write_text(json.dumps(runs))
    if charted := [(table.title, table.rows, table.medians()) for table in tables if table.charted]:
        draw(charted, folder / "chart.svg")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("out/bench"))
    arguments = parser.parse_args()

    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "chart.svg").unlink(missing_ok=True)
    heading = f"Medians of {arguments.runs} interleaved runs on {machine()}.\n"
    print(heading)
    done: list[Table] = []
    status = 0
    for table in (table for part in arguments.parts for table in PARTS[part]()):
        try:
            table.measure(arguments.runs)
        except Failure as failure:
            print(f"{table.title}: FAILED. {failure}", file=sys.stderr)
            status = 1
            continue
        print(table.markdown(), flush=True)
        done.append(table)
        save(done, heading, arguments.out)
    if done:
        print(f"The tables, every run and the chart are in {arguments.out}")
    return status


if __name__ == "__main__":
    sys.exit(main())
