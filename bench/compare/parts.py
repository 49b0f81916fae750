"""What is compared, and the targets."""

from collections.abc import Callable

from .allreduce import allreduce, bf16, crowded, hosts
from .programs import TUNED_MALLOC, labelled, micro, torchrun
from .recovery import recovery
from .seq2seq import reproducible, seq2seq
from .t5 import t5
from .table import Columns, Finding, Table

STEP = "build/bench/step"
STEP_ROWS = ["forward and backward", "added", "whole step"]
HIDDEN = "share hidden (%)"
OVERLAP_ROWS = ["computing alone", "communication alone", "without overlap", "with overlap", "saved", HIDDEN]


def whole_ms(command: str, *labels: str) -> list[int]:
    """Rounded before anything is derived from them, so that a reader's sums agree with the table."""
    return [round(ms) for ms in labelled(command, *labels)()]


def step_rows(command: str) -> list[float]:
    local, added = whole_ms(command, "local", "added")
    return [local, added, local + added]


def overlap_rows(computing: int, communication: int, without: int, overlapped: int) -> list[float]:
    saved = without - overlapped
    return [computing, communication, without, overlapped, saved, round(100 * saved / min(computing, communication))]


def step() -> list[Table]:
    def judge(ms: Columns) -> list[Finding]:
        _, added, whole = ms["PyTorch DDP"]
        return [
            Finding("PyTorch DDP's added time over accel's", added / ms["accel"][1], at_least=2.5),
            Finding("The same, sharded", added / ms["accel, sharded"][1], at_least=4),
            Finding("PyTorch DDP's whole step over accel's", whole / ms["accel"][2]),
            Finding("The same, sharded", whole / ms["accel, sharded"][2]),
        ]

    def pytorch(kind: str) -> Callable[[], list[float]]:
        return lambda: step_rows(torchrun(f"bench/peers/step_lean.py {kind}"))  # With a new port each time.

    contenders = {
        "accel": lambda: step_rows(f"{STEP} -g 2"),
        "accel, sharded": lambda: step_rows(f"{STEP} -g 2 --sharded"),
        "PyTorch DDP": pytorch("ddp"),
        "PyTorch ZeRO": pytorch("zero"),
    }
    title = "A step of 25M parameters on 2 CPU ranks (ms)"
    return [Table(title, STEP_ROWS, contenders, judge, charted=True, headline="added")]


def libtorch() -> list[Table]:
    def judge(ms: Columns) -> list[Finding]:
        least = min(added for name, (_, added, _) in ms.items() if name != "accel")
        return [Finding("accel's added time over the least of PyTorch DDP's", ms["accel"][1] / least, at_most=0.5)]

    def pytorch(megabytes: int) -> Callable[[], list[float]]:
        return lambda: step_rows(f"{TUNED_MALLOC} {torchrun(f'bench/peers/resnet_step_torch.py {megabytes}')}")

    ours = f"{TUNED_MALLOC} THP_MEM_ALLOC_ENABLE=1 OMP_NUM_THREADS=1 ACCEL_NPROC=2 build-libtorch/bench/resnet_step"
    contenders = {"accel": lambda: step_rows(ours)} | {f"DDP, buckets of {mb} MB": pytorch(mb) for mb in (4, 25, 100)}
    return [Table("A step of ResNet-18 in libtorch on 2 ranks (ms)", STEP_ROWS, contenders, judge, headline="added")]


def overlap() -> list[Table]:
    def judge(figures: Columns) -> list[Finding]:
        return [Finding("Share of the time that could be hidden", figures["accel"][-1] / 100, at_least=0.7)]

    command = f"bench/link.sh 1gbit {STEP} --layers 24 --width 512 --rows 640 --steps 3 --overlap"
    contenders = {"accel": lambda: overlap_rows(*whole_ms(command, "backward", "allreduce", "serial", "whole"))}
    title = "A step of 6M parameters across a link of 1 Gbit/s (ms)"
    return [Table(title, OVERLAP_ROWS, contenders, judge, headline=HIDDEN)]


def sharding() -> list[Table]:
    def judge_memory(peak: Columns) -> list[Finding]:
        return [
            Finding("`gradients` on 2 ranks", peak["gradients"][0], at_most=10.8),
            Finding("`weights` on 2 ranks", peak["weights"][0], at_most=8.7),
            Finding("`weights` on 4 ranks", peak["weights"][1], at_most=4.8),
        ]

    def judge_time(ms: Columns) -> list[Finding]:
        return [Finding("FSDP2's step over that of `weights`", ms["FSDP2"][0] / ms["weights"][0], at_least=6)]

    def judge_prefetch(figures: Columns) -> list[Finding]:
        return [Finding(f"Share hidden with {name}", one[-1] / 100, at_least=0.7) for name, one in figures.items()]

    def peaks(level: str) -> Callable[[], list[float]]:
        runs = [labelled(f"{STEP} -g {ranks} --shard {level} --steps 1", "peak") for ranks in (2, 4)]
        return lambda: [run()[0] for run in runs]

    def forward_pass(width: int) -> list[float]:
        link = f"bench/link.sh 1gbit {STEP} --layers 24 --rows 1280 --steps 3 --bucket 4M --shard weights --overlap"
        forward, gathers, fetching = whole_ms(f"{link} --width {width}", "forward", "gathers", "fetching")
        return overlap_rows(forward, gathers, forward + gathers, fetching)

    levels = ["none", "optimizer", "gradients", "weights"]
    times = {level: labelled(f"{STEP} -g 2 --shard {level}", "whole") for level in levels}
    times["FSDP2"] = lambda: labelled(torchrun("bench/peers/step_lean.py fsdp2"), "whole")()
    prefetch = {"units of 1 MB": lambda: forward_pass(500), "units of 4 MB": lambda: forward_pass(1000)}
    return [
        Table(
            "Peak bytes a weight on a rank", ["2 ranks", "4 ranks"], {one: peaks(one) for one in levels}, judge_memory
        ),
        Table("A step of 25M parameters on 2 ranks, by level (ms)", ["whole"], times, judge_time),
        Table("Sharded weights on a link of 1 Gbit/s (ms)", OVERLAP_ROWS, prefetch, judge_prefetch, headline=HIDDEN),
    ]


def scaling() -> list[Table]:
    def table(what: str, rows: list[str], contenders: dict[str, Callable[[], list[float]]]) -> Table:
        def judge(figures: Columns) -> list[Finding]:
            small, large = figures.values()
            return [Finding(f"Growth of {row}", large[i] / small[i], at_most=12) for i, row in enumerate(rows)]

        return Table(f"Ten times the {what}, on 2 ranks", rows, contenders, judge)

    def model(layers: int, width: int) -> Callable[[], list[float]]:
        return labelled(f"{STEP} -g 2 --steps 3 --layers {layers} --width {width}", "added", "set-up", "memory")

    rows = ["added time (ms)", "set-up (ms)", "memory (MB)"]
    samples = {f"{count:,}": micro(f"gather_for_eval/{count}") for count in (1_000_000, 10_000_000)}
    return [
        table("parameters", rows, {"10M": model(10, 1000), "100M": model(10, 3163)}),
        table("tensors", rows, {"8,000": model(4000, 40), "80,000": model(40_000, 40)}),
        table("evaluation samples", ["time (ms)", "memory (MB)"], samples),
    ]


PARTS = {
    part.__name__: part
    for part in (
        allreduce,
        hosts,
        bf16,
        crowded,
        step,
        libtorch,
        overlap,
        sharding,
        recovery,
        scaling,
        seq2seq,
        reproducible,
        t5,
    )
}
