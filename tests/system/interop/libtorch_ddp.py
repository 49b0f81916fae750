"""Trains as examples/libtorch does, with DistributedDataParallel, and compares: torchrun ... libtorch_ddp.py FILE"""

import itertools
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.jit._pickle import restore_type_tag
from torch.nn import functional
from torch.utils.data import DistributedSampler

VOCABULARY, CONTEXT, WIDTH, SAMPLES, BATCH, STEPS = 50, 4, 32, 640, 16, 20
TOLERANCE = 1e-5


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.mix = nn.Linear(CONTEXT * WIDTH, 2 * WIDTH, bias=False)
        self.norm = nn.BatchNorm1d(2 * WIDTH)
        self.project = nn.Linear(2 * WIDTH, WIDTH)
        with torch.random.fork_rng():
            self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        return self.head(self.project(functional.gelu(self.norm(self.mix(self.embedding(tokens).flatten(1))))))


def batches():
    sampler = DistributedSampler(range(SAMPLES))
    for epoch in itertools.count():
        sampler.set_epoch(epoch)
        yield from torch.tensor(list(sampler)).split(BATCH)


def train(model, tokens):
    ddp = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(ddp.parameters(), 1e-2)
    for batch in itertools.islice(batches(), STEPS):
        optimizer.zero_grad()
        functional.cross_entropy(ddp(tokens[batch]), tokens[batch, 0]).backward()
        nn.utils.clip_grad_norm_(ddp.parameters(), 1.0)
        optimizer.step()


def compare(start, expected, found):
    assert found.keys() == expected.keys() - {"head.weight"}, found.keys()
    worst = 0.0
    for name, tensor in found.items():
        difference, change = ((other - expected[name]).abs().max().item() for other in (tensor, start[name]))
        print(f"{name:26} moved by {change:.1e}, differs by {difference:.1e}")
        assert change > 1000 * TOLERANCE, f"{name} hardly moved, so agreeing on it shows nothing"
        assert difference <= TOLERANCE, f"{name} differs from DistributedDataParallel's"
        worst = max(worst, difference)
    print(f"libtorch with accel matches DistributedDataParallel to {worst:.1e}")


def main():
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    tokens = torch.randint(VOCABULARY, (SAMPLES, CONTEXT))
    torch.manual_seed(1 + dist.get_rank())
    model = Model()
    start = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    train(model, tokens)
    if dist.get_rank() == 0:
        torch.serialization.add_safe_globals([restore_type_tag])  # How C++ writes a dict.
        compare(start, model.state_dict(), torch.load(sys.argv[1]))
    dist.destroy_process_group()


main()
