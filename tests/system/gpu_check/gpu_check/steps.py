"""The steps, the most telling first. docs/testing.md describes them."""

import itertools
import json
import math
import os
import re
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .machine import Machine
from .runner import Runner
from .summary import Outcome, Verdict

MOST_WER, MOST_PER = 0.375, 0.095


def configure(runner: Runner, machine: Machine, folder: Path, *settings: str) -> Outcome:
    command = ["cmake", "-B", folder, "-G", "Ninja", "-DACCEL_NCCL=ON", "-DACCEL_GLOO=OFF", *settings]
    if machine.gpus:
        architectures = ";".join(map(str, sorted({gpu.capability for gpu in machine.gpus})))
        command.append(f"-DCMAKE_CUDA_ARCHITECTURES={architectures}")
    if machine.packed:
        command.append(f"-DCMAKE_PREFIX_PATH={machine.packed}")
    return runner.run("configuring", 120, command, machine.env)


def compile_targets(runner: Runner, machine: Machine, folder: Path, targets: list[str]) -> Outcome:
    jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0))
    command = ["cmake", "--build", folder, "-j", jobs, "--target", *targets, "--", "-k", "0"]
    return runner.run("compiling", math.inf, command, machine.env)


def build(runner: Runner, machine: Machine, targets: list[str]) -> None:
    if not configure(runner, machine, machine.build):
        return

    # Ninja builds nothing if one name is unknown, as seq2seq's are without cuBLAS.
    programs = {str(machine.program(target).relative_to(machine.build)) for target in targets}
    rules = (machine.build / "build.ninja").read_text()
    known = sorted(
        program for program in programs if re.search(rf"^build {re.escape(program)}[: ]", rules, re.MULTILINE)
    )
    if missing := programs.difference(known):
        names = ", ".join(sorted(Path(program).name for program in missing))
        warnings = re.findall(r"CMake Warning.*\n((?:  .*\n)+)", runner.steps[-1].outcomes[-1].output)
        runner.record(Outcome("CMake", Verdict.FAILED, f"it left out {names}", "".join(warnings)))
    if known:
        compile_targets(runner, machine, machine.build, known)


def run_torch(runner: Runner, machine: Machine, arguments: Sequence[object], **options: str) -> Outcome:
    if runner.has_time() and machine.torch.result() == "none":
        return runner.record(Outcome("PyTorch", Verdict.SKIPPED, "python3 has none for GPUs"))
    command = [machine.python, "-B", *arguments, *(["--device", "cpu"] if machine.rehearsal else [])]
    return runner.run("PyTorch", 90, command, machine.on_one_gpu(machine.plain_env), **options)


def start(runner: Runner, machine: Machine) -> None:
    for order in ("host", "nvcc"):
        command = [machine.program(f"train_{order}_first"), "" if machine.rehearsal else "both-compilers"]
        runner.run(f"{order} first", 60, command, machine.env)


def two_ranks(runner: Runner, machine: Machine) -> None:
    command = [machine.program("nccl_suite_on_gpu"), "--source-file=*/processes_test.cpp"]
    figures = "" if machine.rehearsal else "^killing rank"
    runner.run("the cases", 90, command, machine.env | {"ACCEL_TEST_JOBS": "1"}, figures=figures)


def step_speed(runner: Runner, machine: Machine) -> None:
    flags = "--untimed --size 64K --width 9" if machine.rehearsal else "--width 724 --width 2048"
    command = [machine.program("gpu_step"), *flags.split()]
    ours = runner.run("accel", 60, command, machine.on_one_gpu(machine.env), figures=r"%|^step at .* ms")
    if "step at width" in ours.output:
        arguments = ["bench/gpu/gpu_step_torch.py", *(["--repeats", 1] if machine.rehearsal else [])]
        run_torch(runner, machine, arguments, stdin=ours.output, figures=r"^PyTorch.*(%| ms)")


def train(runner: Runner, machine: Machine, name: str, flags: str, env: dict[str, str]) -> Path | None:
    """Runs seq2seq, and gives its folder. The double is too slow for more than a few words."""
    out, data = machine.scratch / name.replace(" ", "-"), machine.dictionary
    if machine.rehearsal:
        data = machine.scratch / "words.dict"
        data.write_text("".join(machine.dictionary.read_text().splitlines(keepends=True)[2000::2200]))
        flags += " --max-steps 2 --global-batch 4"
    command = [machine.program("seq2seq"), "--data", data, "--out", out, *flags.split()]
    return out if runner.run(name, 60, command, env) else None


def has_bf16(runner: Runner, machine: Machine) -> bool:
    if all(gpu.capability >= 80 for gpu in machine.gpus):
        return True
    runner.skip("bf16", "it needs capability 8.0")
    return False


def demo(runner: Runner, machine: Machine) -> None:
    for precision in ("fp32", "fp16", "bf16"):
        if precision == "bf16" and not has_bf16(runner, machine):
            continue
        if out := train(runner, machine, precision, f"--precision {precision}", machine.env):
            metrics = json.loads((out / "metrics.json").read_text())
            scores = f"WER {metrics['wer']:.2%}, PER {metrics['per']:.2%}"
            if machine.rehearsal:
                continue
            runner.figure(f"demo in {precision}: {scores}, {metrics['samples_per_s']:.0f} samples/s")
            if metrics["wer"] > MOST_WER or metrics["per"] > MOST_PER:
                runner.record(Outcome(precision, Verdict.FAILED, f"{scores}, above {MOST_WER:.1%} or {MOST_PER:.1%}"))
    command = [machine.program("seq2seq_tests_on_gpu"), "--source-file=*/cuda_test.cpp"]
    runner.run("against the CPU", 60, command, machine.env)


def seq2seq_speed(runner: Runner, machine: Machine) -> None:
    if not has_bf16(runner, machine):
        return
    batches, steps, warm_up, window = ([4], 2, 1, 1) if machine.rehearsal else ([256, 4096], 120, 40, 8)
    ours = {}
    for batch in batches:
        # The log is two steps behind the GPU, and catches up at the end: so there are two steps more.
        flags = f"--precision bf16 --epochs 9 --max-steps {steps + 2} --global-batch {batch} --micro-batch {batch}"
        if out := train(runner, machine, f"batch {batch}", flags, machine.on_one_gpu(machine.env)):
            seconds = [json.loads(line)["seconds"] for line in (out / "log.jsonl").read_text().splitlines()]
            # The median leaves out the few words that seq2seq generates at the end of an epoch.
            marks = seconds[warm_up - 1 : steps : window]
            ours[batch] = window * batch / statistics.median(b - a for a, b in itertools.pairwise(marks))
    arguments = ["-m", "bench.gpu.seq2seq_torch", machine.dictionary, *batches, "--steps", steps, "--warm-up", warm_up]
    theirs = speeds(run_torch(runner, machine, arguments))
    compare_speeds(runner, "seq2seq", "samples", {} if machine.rehearsal else ours, theirs)


def speeds(outcome: Outcome) -> dict[int, float]:
    """By batch size."""
    found = re.findall(r"^batch (\d+): (\d+) \w+/s", outcome.output, re.MULTILINE)
    return {int(batch): float(speed) for batch, speed in found}


def compare_speeds(runner: Runner, model: str, unit: str, ours: dict[int, float], theirs: dict[int, float]) -> None:
    for batch, speed in ours.items():
        peer = theirs.get(batch, 0)
        against = f", PyTorch {peer:.0f}: accel {speed / peer:.2f}x" if peer else ""
        runner.figure(f"{model} in bf16, batch {batch}: {speed:.0f} {unit}/s{against}")


def t5_speed(runner: Runner, machine: Machine) -> None:
    """A config that gives no sizes is t5-small's."""
    if not has_bf16(runner, machine):
        return
    tiny = {"vocab_size": 9, "d_model": 8, "d_ff": 8, "num_heads": 1, "num_layers": 1} if machine.rehearsal else {}
    config = machine.scratch / "t5.json"
    config.write_text(json.dumps({"model_type": "t5", "decoder_start_token_id": 0} | tiny))
    arguments = [config, *([3, 1, 2] if machine.rehearsal else [64, 20, 16, 128])]
    ours = speeds(runner.run("accel", 60, [machine.program("t5_step"), *arguments], machine.on_one_gpu(machine.env)))
    script = ["bench/gpu/t5_step_torch.py", *arguments]
    theirs = speeds(run_torch(runner, machine, script, unsupported="No module named 'transformers'"))
    compare_speeds(runner, "t5-small", "tokens", {} if machine.rehearsal else ours, theirs)


def send_speed(runner: Runner, machine: Machine) -> None:
    command = [machine.program("gpu_send"), *(["--untimed"] if machine.rehearsal else [])]
    runner.run("NCCL", 40, command, machine.on_one_gpu(machine.env), figures="^self-send.* us")
    if machine.rehearsal:
        runner.skip("PyTorch", "it needs a GPU")
    else:
        run_torch(runner, machine, ["bench/gpu/gpu_send_torch.py"], figures="^self-send")


def operator(runner: Runner, machine: Machine) -> None:
    """The programs for a cluster's operator. The double has no default stream."""
    env = machine.env | ({"CUDA_DOUBLE_GPUS": "2", "CUDA_VISIBLE_DEVICES": "0,1"} if machine.rehearsal else {})
    small = ["--size", "64K", "--min-time", "0", "--slow-below", "0", "-g", "2"] if machine.rehearsal else []
    command = [
        machine.program("cluster_check"),
        "--instance-type",
        "none",
        "--out",
        machine.scratch / "cluster",
        *small,
    ]
    runner.run("cluster_check", 90, command, env, figures="" if machine.rehearsal else "^Usual figures")
    flags = "-g 2" if machine.rehearsal else "-y 1"
    command = [machine.program("all_reduce_perf"), *f"--sizes 8,64K -I 1 -M 1 -n 2 --raw {flags}".split()]
    for collective in ("all_reduce", "alltoall"):
        runner.run(collective, 30, [*command, "--collective", collective], env)


def suite(runner: Runner, machine: Machine) -> None:
    others = "*/fault_test.cpp,*/step_test.cpp,*/processes_test.cpp"  # For the double alone, or run already.
    runner.run("the cases", 240, [machine.program("nccl_suite_on_gpu"), f"--source-file-exclude={others}"], machine.env)


def libtorch(runner: Runner, machine: Machine) -> None:
    """In a build of its own, because a process has one NCCL, and libtorch needs the one that it came with."""
    if machine.rehearsal:
        return runner.skip("the cases", "libtorch's kernels need a GPU")
    if runner.has_time() and machine.torch.result() == "none":
        return runner.skip("the cases", "python3 has no PyTorch for GPUs")
    folder, target = machine.build / "libtorch", "libtorch_tests_on_gpu"
    if configure(runner, machine, folder, "-DACCEL_TORCH=ON") and compile_targets(runner, machine, folder, [target]):
        env = machine.plain_env | {"ACCEL_TIMEOUT": "60", "OMP_NUM_THREADS": "1"}
        runner.run("the cases", 240, [folder / "tests" / target], env, figures=r"^\[doctest\] test cases")


def sanitize(runner: Runner, machine: Machine, *flags: str) -> None:
    """Every kernel at small sizes, each program as one process on one GPU."""
    tool = [] if machine.rehearsal else [machine.tool("compute-sanitizer"), *flags]
    if None in tool:
        return runner.skip("compute-sanitizer", "compute-sanitizer was not found")
    if tool:  # NCCL and the test of running out of memory both make CUDA calls that are meant to fail.
        tool += ["--error-exitcode", "1", "--report-api-errors", "no"]
    else:
        runner.skip("compute-sanitizer", "it needs a GPU")
    env = machine.on_one_gpu(machine.env) | {"ACCEL_TEST_JOBS": "0"}
    for name, target, arguments in [
        ("the device", "nccl_suite_on_gpu", ["--source-file=*/device_test.cu"]),
        ("the step", "gpu_step", "--untimed --size 64K --width 33".split()),
        ("seq2seq", "seq2seq_tests_on_gpu", ["--test-case=*matches the CPU in fp16,column sums*,CUDA chooses*"]),
    ]:
        runner.run(name, 60, [*tool, machine.program(target), *arguments], env, unsupported="Device not supported")


def memcheck(runner: Runner, machine: Machine) -> None:
    sanitize(runner, machine, "--tool", "memcheck")


def racecheck(runner: Runner, machine: Machine) -> None:
    if machine.rehearsal:
        return runner.skip("compute-sanitizer", "it needs a GPU")
    # It is too slow for the kernels of NCCL and cuBLAS.
    sanitize(runner, machine, "--tool", "racecheck", "--kernel-name", "kns=accel", "--kernel-name", "kns=seq2seq")


def shared(runner: Runner, machine: Machine, files: str) -> None:
    """The cases of these files share nothing between their ranks but the group, so the ranks can be processes."""
    if len(machine.visible) >= 3:
        return runner.skip("the cases", "the suite has a GPU for each rank")
    chosen = "--source-file=" + ",".join(f"*/{name}.cpp" for name in files.split())
    # These share memory, or catch the error of a failed job outside its ranks.
    left_out = "--test-case-exclude=*passes a barrier*,*broken promise*,*only one rank makes in a step*"
    command = [machine.program("nccl_suite_on_gpu"), chosen, left_out]
    # Processes take turns on a GPU, and each spins for its whole turn while it waits for another.
    runner.run("the cases", math.inf, command, machine.env | {"ACCEL_TEST_SHARE_GPU": "1", "ACCEL_TEST_JOBS": "2"})


def shared_training(runner: Runner, machine: Machine) -> None:
    shared(runner, machine, "data_parallel sharded units optimizers precision reproducible")


def shared_collectives(runner: Runner, machine: Machine) -> None:
    shared(runner, machine, "collectives messages groups gather buckets call_order uploader")


@dataclass
class Step:
    run: Callable[[Runner, Machine], None]
    targets: list[str]


SANITIZED = ["nccl_suite_on_gpu", "gpu_step", "seq2seq_tests_on_gpu"]
STEPS = {
    "start": Step(start, ["train_host_first", "train_nvcc_first"]),
    "two-ranks": Step(two_ranks, ["nccl_suite_on_gpu"]),
    "step-speed": Step(step_speed, ["gpu_step"]),
    "demo": Step(demo, ["seq2seq", "seq2seq_tests_on_gpu"]),
    "seq2seq-speed": Step(seq2seq_speed, ["seq2seq"]),
    "t5-speed": Step(t5_speed, ["t5_step"]),
    "send-speed": Step(send_speed, ["gpu_send"]),
    "operator": Step(operator, ["cluster_check", "all_reduce_perf"]),
    "suite": Step(suite, ["nccl_suite_on_gpu"]),
    "libtorch": Step(libtorch, []),
    "memcheck": Step(memcheck, SANITIZED),
    "racecheck": Step(racecheck, SANITIZED),
    "shared-training": Step(shared_training, ["nccl_suite_on_gpu"]),
    "shared-collectives": Step(shared_collectives, ["nccl_suite_on_gpu"]),
}
