"""Checks that the library's includes point one way: layers.py INCLUDE_DIR"""

import re
import sys
from graphlib import TopologicalSorter
from pathlib import Path

# A header includes only its own layer and earlier ones. The files directly in accel/ come last.
LAYERS = ["core", "job", "device", "comm", "data", "train", ""]
OPTIONAL = re.compile("cuda|cublas|nccl|gloo")


def layer(header):
    parts = header.split("/")
    return LAYERS.index(parts[1] if len(parts) > 2 else "")


def included(text):
    return re.findall(r'^\s*#\s*include\s*[<"](.+?)[>"]', text, re.MULTILINE)


def faults(texts):
    for header, text in texts.items():
        for other in included(text):
            if other.startswith("accel/") and layer(other) > layer(header):
                yield f"{header} includes {other}, of a later layer"
        if re.search(r"\[\[(?!noreturn)[^]]*gnu::cold", text):
            yield f"{header} has a cold function that returns: g++ compiles whatever follows a call to it for size"
        unconditional = re.sub(r"^#ifdef ACCEL_WITH_.*?^#endif", "", text, flags=re.MULTILINE | re.DOTALL)
        for other in included(unconditional):
            if OPTIONAL.search(other) and not OPTIONAL.search(header):
                yield f"{header} includes {other}, which not every user has"


def main():
    root = Path(sys.argv[1])
    texts = {str(path.relative_to(root)): path.read_text() for path in root.rglob("*.*")}
    assert "accel/ddp.hpp" in texts
    TopologicalSorter({header: included(text) for header, text in texts.items()}).prepare()  # Raises on a cycle.
    sys.exit("\n".join(faults(texts)) or 0)


if __name__ == "__main__":
    main()
