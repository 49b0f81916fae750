"""The model of peers/g2p_torch.py on one GPU in bf16: python3 -m bench.gpu.seq2seq_torch DICTIONARY BATCH...

PyTorch runs eagerly, without DDP, with fused AdamW, and with all samples on the GPU beforehand.
"""

import argparse
import math
import time

import torch
from torch import nn

from bench.peers.g2p_torch import PAD, PEAK_LR, WARMUP, Data, Model, padded


def samples_a_second(data: Data, batch: int, options: argparse.Namespace) -> float:
    torch.manual_seed(0)
    model = Model(data.letters, data.phonemes).to(options.device)
    parameters = list(model.parameters())
    optimizer = torch.optim.AdamW(parameters, PEAK_LR, (0.9, 0.98), weight_decay=0.01, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (step + 1) / WARMUP))
    sources, targets = (padded([pair[side] for pair in data.train]) for side in (0, 1))
    batches = []
    for rows in torch.randint(len(data.train), (options.steps, batch)):
        cut = [table[rows][:, : int((table[rows] != PAD).sum(1).max())] for table in (sources, targets)]
        batches.append([table.contiguous().to(options.device) for table in cut])

    for step, (source, target) in enumerate(batches):
        if step == options.warm_up:
            torch.zeros((), device=options.device).item()  # Waits for the GPU.
            start = time.perf_counter()
        with torch.autocast(options.device, torch.bfloat16):
            logits = model(source, target[:, :-1])
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), target[:, 1:].flatten(), ignore_index=PAD)
        loss.backward()
        nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    if not math.isfinite(loss.item()):
        raise SystemExit("PyTorch's loss is not finite.")
    return float((options.steps - options.warm_up) * batch / (time.perf_counter() - start))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dictionary")
    parser.add_argument("batches", type=int, nargs="+")
    parser.add_argument("--steps", type=int, default=120)
    parser.add_argument("--warm-up", type=int, default=40, help="of these, the first that are not timed")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only rehearses this script")
    options = parser.parse_args()
    if not 0 <= options.warm_up < options.steps:
        parser.error("--warm-up must be below --steps")
    # cuDNN's attention builds a plan for each new length, which a short run would mostly measure.
    torch.backends.cuda.enable_cudnn_sdp(False)
    data = Data(options.dictionary)
    for batch in options.batches:
        print(f"batch {batch}: {samples_a_second(data, batch, options):.0f} samples/s", flush=True)


if __name__ == "__main__":
    main()
