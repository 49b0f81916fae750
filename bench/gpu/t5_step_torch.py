"""The work of t5_step.cpp in Transformers, on one GPU in bf16. It runs eagerly, without DDP, with fused AdamW."""

import argparse
import math
import time

import torch
from transformers import T5Config, T5ForConditionalGeneration


def tokens_a_second(batch: int, options: argparse.Namespace) -> float:
    config = T5Config.from_json_file(options.config)
    with torch.device(options.device):
        model = T5ForConditionalGeneration(config).train()
        source, target = torch.randint(config.vocab_size, (2, batch, options.length))
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, weight_decay=0, fused=True)

    def seconds() -> float:
        start = time.perf_counter()
        for _ in range(options.steps):
            with torch.autocast(options.device, torch.bfloat16):
                loss = model(input_ids=source, labels=target, use_cache=False).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()
        if not math.isfinite(loss.item()):  # It waits for the GPU.
            raise SystemExit("The loss of Transformers is not finite.")
        return time.perf_counter() - start

    seconds()
    return float(2 * options.length * batch * options.steps / seconds())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config")
    parser.add_argument("length", type=int)
    parser.add_argument("steps", type=int)
    parser.add_argument("batches", type=int, nargs="+")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only rehearses this script")
    options = parser.parse_args()
    for batch in options.batches:
        print(f"batch {batch}: {tokens_a_second(batch, options):.0f} tokens/s", flush=True)


if __name__ == "__main__":
    main()
