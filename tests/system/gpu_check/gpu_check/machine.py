"""What the machine has: its GPUs, its tools, and the programs of a build."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

PACK = Path("build-pack/dependencies.tar.gz")
DICTIONARY = Path("/usr/share/pocketsphinx/model/en-us/cmudict-en-us.dict")
IMPORT_SECONDS = 90

# By target: its folder in the build, and its counterpart on the test double.
PROGRAMS = {
    "train_host_first": ("tests", "tests/train_on_double"),
    "train_nvcc_first": ("tests", "tests/train_on_double"),
    "nccl_suite_on_gpu": ("tests", "tests/nccl_suite_on_double"),
    "seq2seq_tests_on_gpu": ("tests", "tests/seq2seq_tests_on_double"),
    "seq2seq": ("examples", "tests/seq2seq_on_double"),
    "gpu_step": ("bench", "tests/gpu_step_on_double"),
    "t5_step": ("bench", "tests/t5_step_on_double"),
    "gpu_send": ("bench", "tests/gpu_send_on_double"),
    "cluster_check": ("bench", "tests/cluster_check_on_double"),
    "all_reduce_perf": ("bench", "tests/all_reduce_perf_on_double"),
}


def ask(command: Sequence[object], env: dict[str, str] | None = None, seconds: float = 20) -> str:
    """A command's output, or nothing if it fails or takes too long."""
    try:
        words = list(map(str, command))
        return subprocess.run(
            words, env=env, capture_output=True, text=True, timeout=seconds, check=True
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""


@dataclass
class Gpu:
    name: str
    capability: int
    driver: str


def find_gpus() -> list[Gpu]:
    table = ask(["nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"], seconds=60)
    rows = re.findall(r"^(.*), (\d+)\.(\d), (.*)$", table, re.MULTILINE)
    return [Gpu(name, int(major + minor), driver) for name, major, minor, driver in rows]


class Machine:
    def __init__(self, gpus: list[Gpu], build: Path, scratch: Path, rehearsal: bool) -> None:
        self.gpus, self.build, self.scratch, self.rehearsal = gpus, build, scratch, rehearsal
        self.dictionary = DICTIONARY
        self.packed: Path | None = None
        self.plain_env = {"NCCL_DEBUG": "WARN"} | dict(os.environ) | {"PYTHONUNBUFFERED": "1"}
        self.env = {"ACCEL_TEST_JOBS": "6"} | self.plain_env
        self.env |= {"ACCEL_BACKEND": "nccl", "ACCEL_TIMEOUT": "60", "ACCEL_TESTS_DIR": str(Path("tests").resolve())}
        self.python = "python3"
        if rehearsal:
            self.env |= {"CUDA_DOUBLE_GPUS": "1", "CUDA_VISIBLE_DEVICES": "0"}
            self.python = os.environ["ACCEL_TORCH"] + "/bin/python"
        self.visible = self.env.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(len(gpus))))).split(",")

        # A first import can take a minute, so it runs beside the build.
        self.torch = ThreadPoolExecutor().submit(self.torch_version)

    def torch_version(self) -> str:
        """It is "none" only if that is certain. An import that fails or is slow gives nothing, and is tried again."""
        code = "import importlib.util as u; t = u.find_spec('torch') and __import__('torch'); "
        code += f"print(t.__version__ if t and (t.version.cuda or {self.rehearsal}) else 'none')"
        return ask([self.python, "-c", code], self.plain_env, IMPORT_SECONDS) if shutil.which(self.python) else "none"

    def unpack(self) -> None:
        """PyTorch keeps `plain_env`, because it brings libraries of the same names."""
        self.packed = (self.build / "packed").resolve()
        self.packed.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-xzf", PACK, "--no-same-owner", "-C", self.packed], check=True)
        self.dictionary = self.packed / "share" / DICTIONARY.name
        self.env["PATH"] += f":{self.packed}/bin"
        self.env["LD_LIBRARY_PATH"] = ":".join(filter(None, [f"{self.packed}/lib", self.env.get("LD_LIBRARY_PATH")]))

    def program(self, target: str) -> Path:
        folder, on_double = PROGRAMS[target]
        return self.build / (on_double if self.rehearsal else f"{folder}/{target}")

    def on_one_gpu(self, env: dict[str, str]) -> dict[str, str]:
        return env | {"CUDA_VISIBLE_DEVICES": self.visible[0]}

    def cached(self, variable: str) -> str:
        cache = self.build / "CMakeCache.txt"
        found = cache.exists() and re.search(rf"^{variable}:\w+=(.*)", cache.read_text(), re.MULTILINE)
        return found[1] if found else ""

    def tool(self, name: str) -> str | None:
        """One of the toolkit's, whose folder need not be on PATH."""
        return shutil.which(name, path=f"{self.env['PATH']}:{Path(self.cached('CMAKE_CUDA_COMPILER')).parent}")

    @cached_property
    def loaded_nccl(self) -> str:
        """The loader's choice, which LD_LIBRARY_PATH can make another than the build's."""
        for program in filter(Path.exists, map(self.program, PROGRAMS)):
            if library := re.search(r"libnccl\S* => (/.*) \(", ask(["ldd", program], self.env)):
                code = "import ctypes as c, sys; v = c.c_int(); c.CDLL(sys.argv[1]).ncclGetVersion(c.byref(v)); "
                code += "print(v.value // 10000, v.value // 100 % 100, v.value % 100, sep='.')"
                return f"{ask([sys.executable, '-c', code, library[1]], self.env)} from {library[1]}"
        return "not loaded"

    @cached_property
    def build_tools(self) -> dict[str, str]:
        def version(command: str, pattern: str) -> str:
            found = re.search(pattern, ask([command, "--version"], self.env))
            return found[1] if found else "unknown"

        return {
            "nvcc": version(self.cached("CMAKE_CUDA_COMPILER"), r"V([\d.]+)"),
            "c++": version(self.cached("CMAKE_CXX_COMPILER"), r"(\d+\.\d+\.\d+)"),
            "CMake": version("cmake", r"version (\S+)"),
        }

    def versions(self) -> list[str]:
        """Call it after the build. Only PyTorch's version can change from one call to the next."""
        gpus = "no GPU"
        if self.gpus:
            gpu = self.gpus[0]
            gpus = f"{len(self.visible)} x {gpu.name}, capability {gpu.capability / 10}, driver {gpu.driver}"
        tools = self.build_tools | {"PyTorch": (self.torch.done() and self.torch.result()) or "unknown"}
        return [
            f"{gpus}; {len(os.sched_getaffinity(0))} cores",
            ", ".join(f"{name} {number}" for name, number in tools.items()),
            f"NCCL {self.loaded_nccl}",
        ]
