"""What DDP adds to a step of ResNet-18, as bench/libtorch/resnet_step.cpp measures it: torchrun THIS BUCKET_MB"""

import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch import Tensor, nn


def conv_and_norm(inputs: int, outputs: int, size: int, stride: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = conv_and_norm(inputs, outputs, 3, outputs // inputs)
        self.second = conv_and_norm(outputs, outputs, 3, 1)
        self.shortcut = nn.Identity() if inputs == outputs else conv_and_norm(inputs, outputs, 1, 2)

    def forward(self, x: Tensor) -> Tensor:
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def resnet18() -> nn.Sequential:
    layers = [*conv_and_norm(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    for width in (64, 128, 256, 512):
        layers += [Block(max(64, width // 2), width), Block(width, width)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))


def milliseconds(model: nn.Module, optimizer: torch.optim.Optimizer, images: Tensor, labels: Tensor) -> float:
    """On the slowest rank."""
    dist.barrier()
    start = time.perf_counter()
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()
    seconds = torch.tensor(time.perf_counter() - start)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return 1e3 * float(seconds)


def main() -> None:
    dist.init_process_group("gloo")
    images, labels = torch.randn(2, 3, 32, 32), torch.randint(1000, (2,))
    lean = {"gradient_as_bucket_view": True, "broadcast_buffers": False, "static_graph": True}
    models = [resnet18(), nn.parallel.DistributedDataParallel(resnet18(), bucket_cap_mb=float(sys.argv[1]), **lean)]
    optimizers = [torch.optim.SGD(model.parameters(), 1e-3, 0.9) for model in models]
    times = [[milliseconds(*pair, images, labels) for pair in zip(models, optimizers, strict=True)] for _ in range(45)]
    local, whole = map(statistics.median, zip(*times[5:], strict=True))
    if dist.get_rank() == 0:
        print(f"added {whole - local:.2f} local {local:.2f} whole {whole:.2f}")
    dist.destroy_process_group()


main()
