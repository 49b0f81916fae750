"""Writes the folder of a tiny T5 with random weights, whose tokens are a few German and English numbers."""

import json
import math
import random
import struct

ENGLISH = "one two three four five six".split()
GERMAN = "eins zwei drei vier fünf sechs".split()
CONFIG = {
    "model_type": "t5",
    "vocab_size": 24,
    "d_model": 24,
    "d_ff": 32,
    "d_kv": 8,
    "num_heads": 2,
    "num_layers": 1,
    "relative_attention_num_buckets": 8,
    "dropout_rate": 0.1,
}


def field(number, payload):
    """Of a protocol buffer, for up to 127 bytes."""
    return bytes([number << 3 | 2, len(payload)]) + payload


def sentencepiece_model():
    normal, unknown, control = 1, 2, 3
    pieces = [("<pad>", control), ("</s>", control), ("<unk>", unknown), ("▁", normal), (".", normal)]
    pieces += [(f"▁{word}", normal) for word in [*ENGLISH, *GERMAN, "say"]]
    score = b"\x15" + struct.pack("<f", -1)
    return b"".join(field(1, field(1, text.encode()) + score + bytes([0x18, kind])) for text, kind in pieces)


def shapes(config):
    width, inner, hidden = config["d_model"], config["d_kv"] * config["num_heads"], config["d_ff"]
    found = {"shared": [config["vocab_size"], width]}
    if not config.get("tie_word_embeddings", True):
        found["lm_head"] = found["shared"]
    for side, kinds in (("encoder", ["SelfAttention"]), ("decoder", ["SelfAttention", "EncDecAttention"])):
        layer = f"{side}.block.0.layer"
        found[f"{side}.final_layer_norm"] = [width]
        found[f"{layer}.0.SelfAttention.relative_attention_bias"] = [8, config["num_heads"]]
        found |= {f"{layer}.{index}.layer_norm": [width] for index in range(len(kinds) + 1)}
        for index, kind in enumerate(kinds):
            found |= {f"{layer}.{index}.{kind}.{name}": [inner, width] for name in "qkv"}
            found[f"{layer}.{index}.{kind}.o"] = [width, inner]
        for name in ["wi_0", "wi_1"] if "feed_forward_proj" in config else ["wi"]:
            found[f"{layer}.{len(kinds)}.DenseReluDense.{name}"] = [hidden, width]
        found[f"{layer}.{len(kinds)}.DenseReluDense.wo"] = [width, hidden]
    return {f"{name}.weight": shape for name, shape in found.items()}


def write_model(folder, gains=None, **settings):
    """`gains` multiplies the tensors whose names have these parts."""
    config, generator, header, data = CONFIG | settings, random.Random(0), {}, b""
    for name, shape in shapes(config).items():
        gain = math.prod(factor for part, factor in (gains or {}).items() if part in name)
        values = [gain * (generator.gauss(0, 0.2) if len(shape) > 1 else 1) for _ in range(math.prod(shape))]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + 4 * len(values)]}
        data += struct.pack(f"<{len(values)}f", *values)
    text = json.dumps(header).encode()
    folder.mkdir(exist_ok=True)
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "spiece.model").write_bytes(sentencepiece_model())
    (folder / "tokenizer_config.json").write_text('{"extra_ids": 2}')


def pairs(count, seed=0):
    generator, lines = random.Random(seed), []
    for _ in range(count):
        numbers = sorted(generator.sample(range(6), generator.randint(1, 4)))
        lines.append("\t".join(" ".join(words[n] for n in numbers) + "." for words in (ENGLISH, GERMAN)) + "\n")
    return "".join(lines)
