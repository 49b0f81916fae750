"""The seq2seq yardstick: CMUdict spelling-to-phonemes under PyTorch DDP.

    torchrun --nproc-per-node 2 --master-addr 127.0.0.1 g2p_torch.py DICT [--epochs 3]

Test words are those whose FNV-1a 64-bit hash is 0 modulo 10. A word is right if it
equals any of its pronunciations; PER is taken against the closest one.
"""

import argparse
import re
import time

import torch
import torch.distributed as dist
from torch import nn

PAD, BOS, EOS = 0, 1, 2
WIDTH, HEADS, LAYERS, HIDDEN, MAX_LEN = 128, 4, 2, 512, 40
GLOBAL_BATCH, PEAK_LR, WARMUP = 256, 2e-3, 200


def fnv1a(text: str) -> int:
    value = 0xCBF29CE484222325
    for byte in text.encode():
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return value


def read_dictionary(path: str) -> dict[str, list[list[str]]]:
    words: dict[str, list[list[str]]] = {}
    with open(path, encoding="utf-8") as lines:
        for line in lines:
            word, *phonemes = line.split()
            words.setdefault(re.sub(r"\(\d+\)$", "", word), []).append(phonemes)
    return words


def edit_distance(a: list[int], b: list[int]) -> int:
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        diagonal, row[0] = row[0], i
        for j, y in enumerate(b, 1):
            diagonal, row[j] = row[j], min(row[j] + 1, row[j - 1] + 1, diagonal + (x != y))
    return row[-1]


def padded(rows: list[list[int]]) -> torch.Tensor:
    width = max(map(len, rows))
    return torch.tensor([row + [PAD] * (width - len(row)) for row in rows])


class Data:
    def __init__(self, path: str) -> None:
        words = read_dictionary(path)
        letters = {c: i for i, c in enumerate(sorted({c for w in words for c in w}), 3)}
        sounds = {p: i for i, p in enumerate(sorted({p for v in words.values() for s in v for p in s}), 3)}
        self.letters, self.phonemes = len(letters) + 3, len(sounds) + 3
        self.train: list[tuple[list[int], list[int]]] = []
        self.test: list[tuple[list[int], list[list[int]]]] = []
        for word, spoken in words.items():
            source, targets = [letters[c] for c in word], [[sounds[p] for p in s] for s in spoken]
            if fnv1a(word) % 10 == 0:
                self.test.append((source, targets))
            else:
                self.train += [(source, [BOS, *t, EOS]) for t in targets]


class Model(nn.Module):
    def __init__(self, letters: int, phonemes: int) -> None:
        super().__init__()
        self.source, self.target = nn.Embedding(letters, WIDTH), nn.Embedding(phonemes, WIDTH)
        self.position = nn.Embedding(MAX_LEN, WIDTH)
        self.core = nn.Transformer(WIDTH, HEADS, LAYERS, LAYERS, HIDDEN, dropout=0.0, batch_first=True, norm_first=True)
        self.head = nn.Linear(WIDTH, phonemes)

    def encode(self, source: torch.Tensor) -> torch.Tensor:
        x = self.source(source) + self.position.weight[: source.size(1)]
        return self.core.encoder(x, src_key_padding_mask=source == PAD)

    def decode(self, memory: torch.Tensor, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        x = self.target(target) + self.position.weight[: target.size(1)]
        causal = nn.Transformer.generate_square_subsequent_mask(target.size(1), device=target.device)
        return self.head(
            self.core.decoder(x, memory, causal, memory_key_padding_mask=source == PAD, tgt_is_causal=True)
        )

    def forward(self, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        return self.decode(self.encode(source), source, target)


@torch.no_grad()
def generate(model: Model, source: torch.Tensor) -> list[list[int]]:
    memory = model.encode(source)
    out = torch.full((len(source), 1), BOS)
    while out.size(1) < MAX_LEN and not (out == EOS).any(1).all():
        out = torch.cat([out, model.decode(memory, source, out)[:, -1:].argmax(-1)], 1)
    return [row[1 : row.index(EOS)] if EOS in row else row[1:] for row in out.tolist()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dictionary")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--max-steps", type=int, help="stop early and report throughput only")
    args = parser.parse_args()

    torch.set_num_threads(1)
    torch.manual_seed(0)
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()

    data = Data(args.dictionary)
    train, test = data.train, data.test

    model = Model(data.letters, data.phonemes)
    ddp = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    optimizer = torch.optim.AdamW(ddp.parameters(), PEAK_LR, (0.9, 0.98), weight_decay=0.01, fused=True)
    per_epoch = len(train) // GLOBAL_BATCH
    total = per_epoch * args.epochs
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda s: min((s + 1) / WARMUP, (total - s) / (total - WARMUP))
    )

    steps, start = min(total, args.max_steps or total), time.perf_counter()
    for step in range(steps):
        if step % per_epoch == 0:
            order = torch.randperm(len(train), generator=torch.Generator().manual_seed(step)).tolist()
        first = step % per_epoch * GLOBAL_BATCH
        rows = [train[i] for i in order[first + rank : first + GLOBAL_BATCH : size]]
        source, target = padded([r[0] for r in rows]), padded([r[1] for r in rows])
        logits = ddp(source, target[:, :-1])
        nn.functional.cross_entropy(logits.flatten(0, 1), target[:, 1:].flatten(), ignore_index=PAD).backward()
        nn.utils.clip_grad_norm_(ddp.parameters(), 1.0, foreach=True)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    seconds = time.perf_counter() - start
    if rank == 0:
        count = sum(p.numel() for p in model.parameters())
        print(f"{count} parameters, {len(train)} training pairs, {len(test)} test words")
        print(f"{steps} steps in {seconds:.1f} s: {steps * GLOBAL_BATCH / seconds:.0f} samples/s")

    if steps == total:
        model.eval()
        tally, mine, start = torch.zeros(3, dtype=torch.long), test[rank::size], time.perf_counter()
        for first in range(0, len(mine), 256):
            words = mine[first : first + 256]
            for guess, (_, targets) in zip(generate(model, padded([w[0] for w in words])), words, strict=True):
                errors, length = min((edit_distance(guess, t), len(t)) for t in targets)
                tally += torch.tensor([errors, length, errors > 0])
        dist.all_reduce(tally)
        if rank == 0:
            errors, length, wrong = tally.tolist()
            print(f"PER {errors / length:.2%}  WER {wrong / len(test):.2%}  in {time.perf_counter() - start:.1f} s")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
