"""The allreduce against tuned MPI libraries: on one host, on two, and with more ranks than cores."""

from collections.abc import Callable
from statistics import geometric_mean

from .programs import TUNED_MALLOC, accel, intel_mpi, mpich, open_mpi, open_mpi_4, open_mpi_on_hosts, sweep
from .table import Columns, Finding, Table

Run = Callable[[], list[float]]

SIZES = ["8", "1K", "16K", "64K", "1M", "4M", "25M", "256M"]
SMALL = 4  # So many of the sizes fit one of MPI's pieces.


def in_words(sizes: list[str]) -> list[str]:
    return [f"{size} B" if size.isdigit() else f"{size[:-1]} {size[-1]}iB" for size in sizes]


def speedups(times: Columns, own: str = "accel") -> list[float]:
    """Over the fastest peer at each size."""
    peers = [column for name, column in times.items() if not name.startswith("accel")]
    return [min(others) / mine for mine, *others in zip(times[own], *peers, strict=True)]


def tuned(mpi: str, sizes: list[str]) -> Run:
    """Large messages go whole and in pieces, and the faster way counts."""
    whole = sweep(f"{TUNED_MALLOC} {mpi}", sizes)
    pieces = sweep(f"{TUNED_MALLOC} PIECE_BYTES=512K {mpi}", sizes[SMALL:])

    def run() -> list[float]:
        times = whole()
        return times[:SMALL] + list(map(min, times[SMALL:], pieces()))

    return run


def allreduce() -> list[Table]:
    def judge(times: Columns) -> list[Finding]:
        plain, registered = speedups(times), speedups(times, "accel -R 1")
        return [
            Finding("Speed over the fastest MPI at each size, geometric mean", geometric_mean(plain), at_least=2),
            Finding("The same at accel's worst size", min(plain), at_least=1.2),
            Finding("The mean on the group's buffers", geometric_mean(registered), at_least=2.5),
        ]

    peers = {"Open MPI 4": open_mpi_4(), "Open MPI 5": open_mpi(2), "MPICH 5": mpich(), "Intel MPI": intel_mpi()}
    contenders = {"accel": sweep(accel(2), SIZES), "accel -R 1": sweep(f"{accel(2)} -R 1", SIZES)}
    contenders |= {name: tuned(program, SIZES) for name, program in peers.items()}
    title = "Float allreduce on 2 CPU ranks of one host (µs)"
    return [Table(title, in_words(SIZES), contenders, judge, charted=True, starts=3)]


def hosts() -> list[Table]:
    def judge(times: Columns) -> list[Finding]:
        ratios = speedups(times)
        return [
            Finding("Speed over Open MPI's, geometric mean", geometric_mean(ratios), at_least=0.7),
            Finding("The same at accel's worst size", min(ratios), at_least=0.33),
        ]

    sizes = SIZES[:-1]
    contenders = {
        "accel": sweep("bench/link.sh unlimited build/bench/all_reduce_perf", sizes),
        "Open MPI 5": tuned(open_mpi_on_hosts(), sizes),
    }
    title = "Float allreduce on 2 simulated CPU hosts, over TCP (µs)"
    return [Table(title, in_words(sizes), contenders, judge, charted=True, starts=3)]


def bf16() -> list[Table]:
    def judge(times: Columns) -> list[Finding]:
        return [Finding("bfloat16's time over float's", times["bfloat16"][0] / times["float"][0], at_most=1.5)]

    contenders = {name: sweep(f"{accel(2)} -d {name}", ["25M"]) for name in ("float", "bfloat16", "half")}
    return [Table("16-bit allreduce on 2 ranks (µs)", ["25 MiB"], contenders, judge)]


def crowded() -> list[Table]:
    """Against Open MPI alone. MPICH's ch4 device spins however it is set, so each call takes milliseconds."""

    def judge(times: Columns) -> list[Finding]:
        ratios = speedups(times)
        return [
            Finding("Speed over Open MPI's, geometric mean", geometric_mean(ratios)),
            Finding("The same at accel's worst size", min(ratios), at_least=1),
            Finding("The mean on the group's buffers", geometric_mean(speedups(times, "accel -R 1"))),
        ]

    def table(ranks: int) -> Table:
        contenders = {
            "accel": sweep(accel(ranks), SIZES),
            "accel -R 1": sweep(f"{accel(ranks)} -R 1", SIZES),
            "Open MPI 5": tuned(open_mpi(ranks), SIZES),
        }
        return Table(f"Float allreduce on {ranks} ranks (µs)", in_words(SIZES), contenders, judge)

    return [table(4), table(8)]
