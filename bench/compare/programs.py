"""Runs the programs that are compared, and reads their figures. One that finds a wrong result fails."""

import json
import os
import re
import shlex
import socket
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

CONDITIONS = "ACCEL_BACKEND=shm OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 GLOO_SOCKET_IFNAME=lo"

# MPI then keeps its scratch buffers from call to call, in huge pages.
TUNED_MALLOC = "GLIBC_TUNABLES=glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4000000000:glibc.malloc.hugetlb=1"


class Failure(Exception):
    pass


def output(command: str) -> str:
    try:
        result = subprocess.run(
            ["env", *shlex.split(f"{CONDITIONS} {command}")], capture_output=True, text=True, timeout=900, check=False
        )
    except subprocess.TimeoutExpired as error:
        raise Failure(f"{command} did not end in {error.timeout:.0f} s") from error
    if result.returncode != 0:
        raise Failure(f"{command} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def labelled(command: str, *labels: str) -> Callable[[], list[float]]:
    """The numbers that follow these words."""

    def run() -> list[float]:
        text = output(command)
        found = [re.search(rf"\b{label} (-?[\d.]+)", text) for label in labels]
        if not all(found):
            raise Failure(f"{command} did not print {', '.join(labels)}:\n{text}")
        return [float(match[1]) for match in found if match]

    return run


def sweep(program: str, sizes: list[str]) -> Callable[[], list[float]]:
    """Microseconds for an all_reduce in place, on the slowest rank."""

    def run() -> list[float]:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "sweep.json")
            flags = f"--sizes {','.join(sizes)} --in-place -n 3 -w 0 --min-time 0.05 -a 3"
            output(f"{program} {flags} -J {shlex.quote(str(path))}")
            return [row["in_place"]["time"] for row in json.loads(path.read_text())["results"]]

    return run


def micro(name: str) -> Callable[[], list[float]]:
    """Milliseconds and peak megabytes of one Google Benchmark, in a process of its own."""

    def run() -> list[float]:
        flags = f"--benchmark_filter=^{name}/ --benchmark_format=json --benchmark_min_time=0.2"
        (result,) = json.loads(output(f"ACCEL_NPROC=2 build/bench/micro {flags}"))["benchmarks"]
        return [result["real_time"] / 1e3, result["peak_MB"]]

    return run


def accel(ranks: int) -> str:
    return f"build/bench/all_reduce_perf -g {ranks}"


def installed(mpi: str, program: str = "") -> str:
    return shlex.quote(str(Path(os.environ["PEER_MPIS"], mpi, program)))


def open_mpi_4() -> str:
    return "mpirun.openmpi -np 2 --bind-to core --mca pml ob1 --mca btl self,vader build/bench/system_mpi_perf"


def open_mpi(ranks: int) -> str:
    """Over shared memory alone. Ranks that have a core each are bound to it, and others yield when idle."""
    crowded = ranks > len(os.sched_getaffinity(0))
    placement = "--oversubscribe --bind-to none --mca mpi_yield_when_idle 1" if crowded else "--bind-to core"
    mpirun = installed("openmpi", "bin/mpirun")
    return f"{mpirun} -np {ranks} {placement} --mca pml ob1 --mca btl self,sm build/bench/openmpi_perf"


def open_mpi_on_hosts() -> str:
    mpirun = f"bench/link.sh --mpirun unlimited {installed('openmpi', 'bin/mpirun')}"
    return f"{mpirun} -np 2 --mca pml ob1 --mca btl self,tcp build/bench/openmpi_perf"


def mpich() -> str:
    return f"{installed('mpich', 'bin/mpiexec')} -np 2 -bind-to core build/bench/mpich_perf"


def intel_mpi() -> str:
    mpiexec = installed("intel_mpi", "bin/mpiexec.hydra")
    return f"I_MPI_ROOT={installed('intel_mpi')} I_MPI_FABRICS=shm {mpiexec} -np 2 build/bench/intel_mpi_perf"


def torchrun(script: str) -> str:
    """With huge pages, as accel has."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    python = shlex.quote(os.environ["ACCEL_TORCH"] + "/bin/python")
    meeting = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    return f"THP_MEM_ALLOC_ENABLE=1 {python} -m torch.distributed.run {meeting} {script}"
