"""What Transformers and PyTorch's DDP give for the work of the t5 example. Run by torchrun, it trains."""

import copy
import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import transformers

PREFIX = "translate English to German: "
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def read_pairs(path):
    return [line.split("\t") for line in Path(path).read_text(encoding="utf-8").splitlines()]


class Reference:
    def __init__(self, folder):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.model, loading = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, output_loading_info=True)
        assert not loading["missing_keys"] and not loading["unexpected_keys"], loading

    def batch(self, pairs):
        sources, targets = zip(*pairs, strict=True)
        batch = self.tokenizer(
            [PREFIX + s for s in sources], text_target=list(targets), padding=True, return_tensors="pt"
        )
        batch["labels"][batch["labels"] == self.tokenizer.pad_token_id] = -100
        return batch

    def summed_loss(self, pairs, model=None):
        batch = self.batch(pairs)
        tokens = int((batch["labels"] != -100).sum())
        return (model or self.model)(**batch, use_cache=False).loss * tokens, tokens

    def in_batches(self, pairs, work, size=25):
        """Sorted by length, only to save time."""
        order = sorted(range(len(pairs)), key=lambda i: len(pairs[i][1]))
        parts = [order[first : first + size] for first in range(0, len(order), size)]
        return [(part, work([pairs[i] for i in part])) for part in parts]

    @torch.no_grad()
    def loss(self, pairs):
        sums = [result for _, result in self.in_batches(pairs, self.summed_loss)]
        return sum(float(loss) for loss, _ in sums) / sum(tokens for _, tokens in sums)

    def gradients(self, pairs, dtype):
        model = copy.deepcopy(self.model).to(dtype)
        loss, tokens = self.summed_loss(pairs, model)
        (loss / tokens).backward()
        return loss.item() / tokens, {name: weight.grad for name, weight in model.named_parameters()}

    def generate(self, pairs, beams, max_new_tokens):
        def texts(some):
            batch = self.batch(some)
            del batch["labels"]
            tokens = self.model.generate(**batch, num_beams=beams, max_new_tokens=max_new_tokens)
            return self.tokenizer.batch_decode(tokens, skip_special_tokens=True)

        found = {
            i: text for part, result in self.in_batches(pairs, texts) for i, text in zip(part, result, strict=True)
        }
        return [found[i] for i in range(len(pairs))]


def train(folder, data, steps):
    """Prints each step's loss, without dropout. `steps` lists their samples."""
    dist.init_process_group("gloo")
    reference, pairs, losses = Reference(folder), read_pairs(data), []
    model = torch.nn.parallel.DistributedDataParallel(reference.model)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4, weight_decay=0, fused=True)
    for line in Path(steps).read_text().splitlines():
        mine = line.split()[dist.get_rank() :: dist.get_world_size()]
        loss, tokens = reference.summed_loss([pairs[int(sample)] for sample in mine], model)
        totals = torch.tensor([loss.item(), tokens], dtype=torch.float64)
        dist.all_reduce(totals)
        (loss * dist.get_world_size() / totals[1].item()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(float(totals[0] / totals[1]))
    if dist.get_rank() == 0:
        print(json.dumps(losses))
    dist.destroy_process_group()


if __name__ == "__main__":
    train(*sys.argv[1:])
