"""Checks that the library's includes point one way: layers.py INCLUDE_DIR"""

import re
import sys
from graphlib import TopologicalSorter
from pathlib import Path

# A header includes only its own layer and earlier ones. A public folder shares a layer with its own details.
LAYERS = [
    ["core", "detail/base"],
    ["device", "detail/device"],
    ["detail/net"],
    ["job", "detail/launchers"],
    ["detail/rendezvous"],
    ["detail/control"],
    ["comm", "detail/comm"],
    ["data", "detail/data"],
    ["train", "detail/kernels", "detail/step", "detail/trace", "detail/checkpoint", "detail/weights"],
    ["", "detail/launch"],
    ["torch", "detail/torch"],
]
OPTIONAL = re.compile("cuda|cublas|nccl|gloo")
JOB = re.compile(r"accel/(detail/)?(net|job|launchers|rendezvous|control|comm|launch)/")
SLOW_TO_COMPILE = re.compile(r"accel/detail/(net|launchers|rendezvous|launch|checkpoint|weights|trace)/|-inl\.hpp")


def layer(header):
    parts = ["torch"] if header == "accel/torch.hpp" else header.split("/")[1:-1]
    folder = "/".join(parts[: 2 if parts[:1] == ["detail"] else 1])
    return next(number for number, folders in enumerate(LAYERS) if folder in folders)


def included(text, without=None):
    """Leaves out the blocks that begin with the directive `without`."""
    if without:
        text = re.sub(rf"^{without}.*?^#endif", "", text, flags=re.MULTILINE | re.DOTALL)
    return re.findall(r'^\s*#\s*include\s*[<"](.+?)[>"]', text, re.MULTILINE)


def reach(header, graph):
    found, todo = set(), [header]
    while todo:
        fresh = set(graph.get(todo.pop(), [])) - found
        found |= fresh
        todo += fresh
    return found


def faults(texts, graph):
    for header, text in texts.items():
        for other in included(text):
            if other.startswith("accel/") and layer(other) > layer(header):
                yield f"{header} includes {other}, of a later layer"
        if re.search(r"\[\[(?!noreturn)[^]]*gnu::cold", text):
            yield f"{header} has a cold function that returns: g++ compiles whatever follows a call to it for size"
        for other in included(text, r"#if(def | defined\()ACCEL_WITH_"):
            is_libtorchs = other.startswith(("torch/", "ATen/", "c10/")) and "/torch/" not in header
            if is_libtorchs or (OPTIONAL.search(other) and not OPTIONAL.search(header)):
                yield f"{header} includes {other}, which not every user has"
        if "/kernels/" in header:
            yield from (f"{header} reaches {other}, of the job" for other in reach(header, graph) if JOB.match(other))
    for other in filter(SLOW_TO_COMPILE.search, reach("accel/ddp.hpp", graph)):
        yield f"accel/ddp.hpp reaches {other} under ACCEL_COMPILED"


def main():
    root = Path(sys.argv[1])
    texts = {str(path.relative_to(root)): path.read_text() for path in root.rglob("*.*")}
    assert "accel/ddp.hpp" in texts
    graph = {header: included(text, "#ifndef ACCEL_COMPILED") for header, text in texts.items()}
    TopologicalSorter(graph).prepare()  # Raises on a cycle.
    sys.exit("\n".join(faults(texts, graph)) or 0)


if __name__ == "__main__":
    main()
