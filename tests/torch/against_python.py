"""Trains with Python's DistributedDataParallel, has accel do the same, and compares: torchrun ... THIS TESTS FOLDER"""

import subprocess
import sys
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional

STEPS, PASSES, BATCH, TOLERANCE = 50, 2, 16, 1e-5


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 16)
        self.conv = nn.Conv2d(16, 8, 2, bias=False).to(memory_format=torch.channels_last)
        self.norm = nn.BatchNorm2d(8)
        self.project = nn.Linear(32, 16)
        self.head = nn.Linear(16, 50, bias=False)
        self.head.weight = self.embedding.weight
        self.register_buffer("allowed", torch.rand(50) < 0.9)
        self.register_buffer("offsets", torch.randint(50, (9,), dtype=torch.int16))

    def forward(self, tokens):
        grid = self.embedding((tokens + self.offsets) % 50).view(-1, 3, 3, 16).permute(0, 3, 1, 2)
        return self.head(self.project(functional.gelu(self.norm(self.conv(grid))).flatten(1))) * self.allowed


def train(model, tokens):
    ddp = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)  # Gloo cannot send int16.
    optimizer = torch.optim.AdamW(ddp.parameters(), 1e-2, eps=1e-6)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [21, 41], 0.5)  # libtorch's StepLR is a step late.
    for step in range(STEPS):
        optimizer.zero_grad()
        for batch in tokens[step, dist.get_rank()]:
            (functional.cross_entropy(ddp(batch), batch[:, 0]) / PASSES).backward()
        nn.utils.clip_grad_norm_(ddp.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
    return optimizer


def difference(a, b):
    assert (a.dtype, a.shape) == (b.dtype, b.shape), (a, b)
    return (a.double() - b.double()).abs().max().item()


def compare(start, model, optimizer, folder, kind):
    saved = load_file(max((folder / kind).glob("*.safetensors")))
    in_checkpoint = {name.split("/")[1]: one for name, one in saved.items() if name.startswith(("model/", "buffer/"))}
    worst = 0.0
    for tensors in (load_file(folder / f"{kind}.safetensors"), in_checkpoint):
        Tied().load_state_dict(tensors)
        worst = max(worst, *(difference(tensors[name], one) for name, one in model.state_dict().items()))
    for name, parameter in model.named_parameters():
        assert difference(start[name], parameter) > 1000 * TOLERANCE, f"{name} hardly moved, so it shows nothing"
        state = optimizer.state[parameter]
        assert saved[f"optimizer/step/{name}"] == state["step"] == STEPS
        worst = max(
            worst, *(difference(saved[f"optimizer/{key}/{name}"], state[key]) for key in state.keys() - {"step"})
        )
    print(f"a module of kind '{kind}' differs from DistributedDataParallel's by {worst:.1e}")
    assert worst <= TOLERANCE


def main():
    warnings.filterwarnings("ignore", ".*(torch.jit|broadcast_buffers)")
    tests, folder = sys.argv[1], Path(sys.argv[2])
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model, data = Tied(), nn.Identity()
    data.register_buffer("tokens", torch.randint(50, (STEPS, dist.get_world_size(), PASSES, BATCH, 9)))
    start = {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in model.state_dict().items()}
    if dist.get_rank() == 0:
        save_file(start, folder / "start.safetensors")
        torch.jit.script(model).save(folder / "model.pt")
        torch.jit.script(data).save(folder / "data.pt")
    optimizer = train(model, data.tokens)
    if dist.get_rank() == 0:
        command = [tests, "--no-skip", "--test-case=against Python", "--minimal"]
        subprocess.run(command, env={"ACCEL_TESTS_FOLDER": str(folder), "OMP_NUM_THREADS": "1"}, check=True)
        for kind in ("nn", "script"):
            compare(start, model, optimizer, folder, kind)
    dist.destroy_process_group()


main()
