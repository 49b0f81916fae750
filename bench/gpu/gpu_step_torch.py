"""PyTorch's side of gpu_step: GradScaler, clipping and fused AdamW on gradients that are there already.

    gpu_step --width 724 | python3 gpu_step_torch.py

It passes gpu_step's lines on, and compares each step that they time: without DDP, which also spares PyTorch clearing
the gradients, and with DDP on one rank. A step's time is the host's or the GPU's, whichever is longer, as in a loop.
"""

import argparse
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

TARGETS = {(724, True): 1.5, (724, False): 1.5, (2048, True): 1.25, (2048, False): 1.05}  # By width and scaler.
LARGEST_GRADIENT = 0.01
WARM_UPS = 3
HEAD_START_MS = 40
CYCLES_A_MILLISECOND = 2_500_000  # At most, on any GPU.


@dataclass
class Times:
    host: float
    device: float

    @property
    def longer(self) -> float:
        return max(self.host, self.device)

    def __str__(self) -> str:
        return f"{self.longer:.3f} ms (host {self.host:.3f}, device {self.device:.3f})"


@dataclass
class Timer:
    """As timer.hpp: medians in milliseconds, with the GPU held back until the host has issued all of the work."""

    device: str
    repeats: int

    def __call__(self, prepare: Callable[[], object], work: Callable[[], object]) -> Times:
        runs = [self.once(prepare, work) for _ in range(WARM_UPS + self.repeats)][WARM_UPS:]
        times = Times(statistics.median(run.host for run in runs), statistics.median(run.device for run in runs))
        if self.device == "cuda" and times.host > HEAD_START_MS:
            raise SystemExit(f"The host took {times.host:.0f} ms, so the GPU's time would include waiting for it.")
        return times

    def once(self, prepare: Callable[[], object], work: Callable[[], object]) -> Times:
        if self.device == "cpu":
            prepare()
            work()
            return Times(1, 1)  # They are never shown.
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(HEAD_START_MS * CYCLES_A_MILLISECOND)
        prepare()
        start.record()
        begun = time.perf_counter()
        work()
        host = time.perf_counter() - begun
        end.record()
        end.synchronize()
        return Times(host * 1e3, start.elapsed_time(end))


class GivenGradients(torch.autograd.Function):
    """A backward pass that costs the GPU nothing."""

    @staticmethod
    def forward(context: Any, gradients: list[torch.Tensor], *weights: torch.Tensor) -> torch.Tensor:
        context.gradients = gradients
        return weights[0].new_zeros(())

    @staticmethod
    def backward(context: Any, _: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, *(gradient.detach() for gradient in context.gradients)


class Model(torch.nn.Module):
    def __init__(self, sizes: list[int], device: str, scaled: bool) -> None:
        super().__init__()
        self.weights = torch.nn.ParameterList(torch.empty(size, device=device).uniform_(-0.1, 0.1) for size in sizes)
        self.tensors = list(self.weights)
        self.gradients = [torch.empty_like(weight) for weight in self.tensors]
        self.optimizer = torch.optim.AdamW(self.tensors, 1e-4, fused=True)
        self.scaler = torch.amp.GradScaler(device, enabled=scaled)
        self.scaler.scale(torch.zeros((), device=device))  # The first call makes the scale.
        self.largest = LARGEST_GRADIENT * self.scaler.get_scale()

    def forward(self, _: torch.Tensor) -> Any:
        return GivenGradients.apply(self.gradients, *self.tensors)

    def fill_gradients(self) -> None:
        for gradient in self.gradients:
            gradient.uniform_(-self.largest, self.largest)

    def attach_gradients(self) -> None:
        for weight, gradient in zip(self.tensors, self.gradients, strict=True):
            weight.grad = gradient

    def step(self) -> None:
        self.scaler.unscale_(self.optimizer)
        torch.nn.utils.clip_grad_norm_(self.tensors, 1.0, foreach=True)
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def require_updates(self, count: int) -> None:
        if self.optimizer.state[self.tensors[-1]]["step"].item() != count:
            raise SystemExit("PyTorch's steps did not update the weights.")


def adamw_alone(timer: Timer, count: int) -> Times:
    model = Model([count], timer.device, scaled=False)
    model.attach_gradients()
    return timer(model.fill_gradients, model.optimizer.step)


def plain_step(timer: Timer, model: Model) -> Times:
    model.attach_gradients()
    times = timer(model.fill_gradients, model.step)
    model.require_updates(WARM_UPS + timer.repeats)
    return times


def ddp_step(timer: Timer, model: Model) -> Times:
    """Less the same backward pass without DDP, which stands for the model's own work."""
    nothing = torch.zeros((), device=timer.device)

    def prepare() -> None:
        model.optimizer.zero_grad()
        model.fill_gradients()

    backward = timer(prepare, lambda: model(nothing).backward())
    prepare()
    ddp = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)

    def step() -> None:
        ddp(nothing).backward()
        model.step()

    whole = timer(prepare, step)
    model.require_updates(WARM_UPS + timer.repeats)
    return Times(whole.host - backward.host, whole.device - backward.device)


def compare(name: str, theirs: Times, ours: float | None, target: float | None = None) -> None:
    verdict = "not timed"
    if ours is not None:
        verdict = f"{theirs}: accel {theirs.longer / ours:.2f}x"
        verdict += f" (target {target}{'' if theirs.longer >= target * ours else ' MISSED'})" if target else ""
    print(f"{name}: {verdict}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=20, help="timed runs of each")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only rehearses this script")
    options = parser.parse_args()
    timer, timed = Timer(options.device, options.repeats), options.device == "cuda"

    report = sys.stdin.read()  # To its end, so that accel has left the GPU.
    print(report, end="")
    lines = re.findall(r"^step at width (\d+)(, no scaler)?: (?:([\d.]+) ms|not timed)", report, re.MULTILINE)
    steps = [(int(width), label, float(ours) if ours and timed else None) for width, label, ours in lines]
    if not steps:
        raise SystemExit("There is no step to compare. Pipe gpu_step's output into this script.")

    copy = re.search(r"^copy of (\d+) floats: (\d+) GB/s", report, re.MULTILINE) if timed else None
    milliseconds = adamw_alone(timer, int(copy[1]) if copy else 1000).device
    share = f"{28 * int(copy[1]) / milliseconds * 1e-6 / int(copy[2]):.1%}" if copy else "not timed"
    print(f"PyTorch's fused AdamW, 28 bytes: {share}", flush=True)

    for width, label, ours in steps:
        theirs = plain_step(timer, Model([width * width, width] * 48, timer.device, scaled=not label))
        compare(f"PyTorch at width {width}{label}", theirs, ours, TARGETS.get((width, not label)))
    dist.init_process_group("nccl" if timed else "gloo", store=dist.HashStore(), rank=0, world_size=1)
    for width, label, ours in steps:
        if label:
            theirs = ddp_step(timer, Model([width * width, width] * 48, timer.device, scaled=False))
            compare(f"PyTorch DDP at width {width}{label}", theirs, ours)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
