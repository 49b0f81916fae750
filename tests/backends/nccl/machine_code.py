"""Checks what nvcc made of the tile kernels, which move all of a step's bytes: machine_code.py TOOLS_FOLDER LIBRARY

A kernel fails for a stack frame, for more than 64 registers (then four blocks no longer fit a multiprocessor), or for
lacking 128-bit accesses. TOOLS_FOLDER holds cuobjdump and nvdisasm.
"""

import os
import re
import subprocess
import sys

MOST_REGISTERS = 64
ARCHITECTURES = {"sm_75", "sm_80", "sm_90"}


def dump(tools, library, flag):
    """The text about each tile kernel, by architecture and name."""
    command = [f"{tools}/cuobjdump", flag, library]
    text = subprocess.check_output(command, text=True, env=os.environ | {"NVDISASM_PATH": tools})
    kernels = {}
    for architecture, code in re.findall(r"Fatbin elf code.*?arch = (sm_\d+)(.*?)(?=Fatbin |\Z)", text, re.DOTALL):
        for name, body in re.findall(r"Function (?:: )?(\w+)(.*?)(?=Function |\Z)", code, re.DOTALL):
            if re.search("each_tile|sum_tiles", name):
                kernels[architecture, name] = body
    return kernels


def faults_of(name, usage, code):
    if (stack := int(re.search(r"STACK:(\d+)", usage)[1])) or re.search(r"\b(LDL|STL)\b", code):
        yield f"has a stack frame of {stack} bytes"
    if (registers := int(re.search(r"REG:(\d+)", usage)[1])) > MOST_REGISTERS:
        yield f"takes {registers} registers"
    # One kernel reads nothing, and another only 64-bit sums that lie at any multiple of 8 bytes.
    if not re.search("ClearGradients|DecodeFixed", name) and not re.search(r"\bLDG?\.\S*128", code):
        yield "has no 128-bit load"
    if "sum_tiles" not in name and not re.search(r"\bSTG?\.\S*128", code):
        yield "has no 128-bit store"


def main(tools, library):
    usages, codes = dump(tools, library, "--dump-resource-usage"), dump(tools, library, "--dump-sass")
    if missing := ARCHITECTURES - {architecture for architecture, _ in usages}:
        sys.exit(f"{library} has no tile kernel for {', '.join(sorted(missing))}")
    faults = [
        f"{architecture}: {name} {fault}"
        for (architecture, name), usage in usages.items()
        for fault in faults_of(name, usage, codes[architecture, name])
    ]
    if faults:
        sys.exit(subprocess.check_output(["c++filt"], input="\n".join(faults), text=True))
    most = max(int(re.search(r"REG:(\d+)", usage)[1]) for usage in usages.values())
    print(f"{len(usages)} tile kernels have 128-bit accesses, no stack frame and at most {most} registers")


if __name__ == "__main__":
    main(*sys.argv[1:])
