"""Python's safetensors opens a checkpoint, and its checksums are what docs/checkpoints.md says."""

import sys
import zlib
from pathlib import Path

from safetensors import safe_open

path = Path(sys.argv[1])
with safe_open(path, "numpy") as file:
    about = file.metadata()
    tensors = {name: file.get_tensor(name) for name in file.keys()}

assert about["accel.format"] == "1" and about["accel.steps"] == "3", about
assert tensors["model/p1"].shape == tensors["optimizer/second_moment/p1"].shape == (40,)
assert (tensors["optimizer/second_moment/p1"] > 0).all()
assert tensors["accel/updates"] == 3
assert tensors["accel/loss_scaler"].tolist() == [131072, 1, 1]
assert tensors["user/note"].tobytes() == b"kept for good"

raw = path.read_bytes()
data_start = 8 + int.from_bytes(raw[:8], "little")
assert zlib.crc32(raw[data_start:]) == int(about["accel.data_crc32"], 16)
assert zlib.crc32(raw[55:data_start]) == int(about["accel.header_crc32"], 16)
print(f"safetensors opened {len(tensors)} tensors")
