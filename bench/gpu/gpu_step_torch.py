"""PyTorch's side of gpu_step: GradScaler, clipping and fused AdamW on gradients that are there already.

    gpu_step --width 724 | python3 gpu_step_torch.py

It passes gpu_step's lines on, and compares each step that they time. PyTorch is spared DDP and clearing the gradients,
whose counterparts accel's figure includes.
"""

import argparse
import re
import statistics
import sys
import time

import torch

TARGET = 1.3


def step_ms(width: int, device: str, repeats: int) -> float:
    parameters = [torch.zeros(size, device=device, requires_grad=True) for size in [width * width, width] * 48]
    for parameter in parameters:
        parameter.grad = torch.full_like(parameter, 0.0115)
    optimizer = torch.optim.AdamW(parameters, 1e-4, fused=True)
    scaler = torch.amp.GradScaler(device)
    scaler.scale(torch.zeros((), device=device))  # The first call makes the scale.

    times = []
    for _ in range(6):
        start = time.perf_counter()
        for _ in range(repeats):
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
            scaler.step(optimizer)
            scaler.update()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / repeats * 1e3)
    if not parameters[-1][-1].item() < 0:
        raise SystemExit("PyTorch's steps did not update the weights.")
    return statistics.median(times[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeats", type=int, default=20, help="steps in a timed batch")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only rehearses this script")
    options = parser.parse_args()

    report = sys.stdin.read()  # To its end, so that accel has left the GPU.
    print(report, end="")
    steps = re.findall(r"^step at width (\d+): (?:([\d.]+) ms|not timed)", report, re.MULTILINE)
    if not steps:
        raise SystemExit("There is no step to compare. Pipe gpu_step's output into this script.")
    for width, ours in steps:
        theirs = step_ms(int(width), options.device, options.repeats)
        verdict = "not timed"
        if ours and options.device == "cuda":
            verdict = f"{theirs:.4f} ms, so accel is {theirs / float(ours):.2f} times as fast (target {TARGET})"
        print(f"PyTorch {torch.__version__} at width {width}: {verdict}")


if __name__ == "__main__":
    main()
