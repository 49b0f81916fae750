"""The t5 example's training in Transformers with DDP, tuned for speed on CPUs. Start it with torchrun.

Samples are sorted by length, so that batches have little padding, and ranks get batches of like lengths. Tokens are
counted without padding, as the example counts them. The first two steps are not timed.
"""

import argparse
import random
import resource
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer, T5ForConditionalGeneration

Pair = tuple[list[int], list[int]]
WARM_UP = 2


def batches_by_length(pairs: list[Pair], tokens: int) -> list[list[Pair]]:
    batches: list[list[Pair]] = [[]]
    filled = 0
    for source, target in sorted(
        pairs, key=lambda pair: (len(pair[0]) // 2, len(pair[1]) * (-1) ** (len(pair[0]) // 2))
    ):
        if filled + (len(source) + len(target)) / 2 > tokens:
            batches.append([])
            filled = 0
        batches[-1].append((source, target))
        filled += len(source) + len(target)
    return batches[:-1]


def padded(sequences: list[list[int]], value: int) -> torch.Tensor:
    return pad_sequence([torch.tensor(sequence) for sequence in sequences], batch_first=True, padding_value=value)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--prefix", default="")
    parser.add_argument("--batch-tokens", type=int, default=2048, help="in a step, on all ranks")
    parser.add_argument("--max-steps", type=int, default=10)
    options = parser.parse_args()

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    lines = [line.split("\t") for line in options.data.read_text(encoding="utf-8").splitlines()]
    sources = tokenizer([options.prefix + source for source, _ in lines]).input_ids
    targets = tokenizer([target for _, target in lines]).input_ids
    batches = batches_by_length(list(zip(sources, targets, strict=True)), options.batch_tokens // ranks)
    steps = random.Random(0).sample(range(len(batches) // ranks), options.max_steps)

    plain = T5ForConditionalGeneration.from_pretrained(options.model).train()
    model = DistributedDataParallel(plain, gradient_as_bucket_view=True, broadcast_buffers=False)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, weight_decay=0, fused=True)
    counts = torch.zeros(2)
    for number, step in enumerate(steps):
        if number == WARM_UP:
            dist.barrier()
            counts.zero_()
            start = time.perf_counter()
        batch = batches[step * ranks + rank]
        source, target = padded([pair[0] for pair in batch], 0), padded([pair[1] for pair in batch], -100)
        loss = model(input_ids=source, attention_mask=source != 0, labels=target, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        counts += torch.tensor([sum(len(a) + len(b) for a, b in batch), source.numel() + target.numel()])
    dist.all_reduce(counts)
    seconds = time.perf_counter() - start
    if rank == 0:
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
        print(
            f"tokens_per_s {counts[0] / seconds:.1f} peak_memory_mb {memory:.0f} final_loss {loss.item():.4f}", end=" "
        )
        print(f"padding {1 - counts[0] / counts[1]:.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
