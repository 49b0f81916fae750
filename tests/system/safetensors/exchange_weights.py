"""accel loads what Python's safetensors writes, and Python opens what accel saves: exchange_weights.py COPY_WEIGHTS"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

NOTE = 'a "note"\nin two lines, caf\u00e9'
TYPES = {"f32": np.float32, "f64": np.float64, "f16": np.float16, "bf16": ml_dtypes.bfloat16}

random = np.random.default_rng(0)
every_16_bits = np.arange(2**16, dtype=np.uint16).reshape(256, 256)
every_8_bits = np.arange(256, dtype=np.uint8)
tensors = {
    "f32": random.integers(2**32, size=(3, 100_001), dtype=np.uint32).view(np.float32),
    "f64": random.standard_normal(1000) * 10.0 ** random.integers(-50, 50, 1000),
    "f16": every_16_bits.view(np.float16),
    "bf16": every_16_bits.view(ml_dtypes.bfloat16),
    "e4m3": every_8_bits.view(ml_dtypes.float8_e4m3fn),
    "e5m2": every_8_bits.view(ml_dtypes.float8_e5m2),
    "sc\u00e4lar": np.array(3, np.float32),
    "empty": np.zeros((0, 4), np.float32),
}
unused = {f"unused.{name}": np.ones(3, name) for name in ("bool", "int8", "uint16", "int32", "uint64")}


def read(folder):
    index = folder / "model.safetensors.index.json"
    listed = json.loads(index.read_text()) if index.exists() else None
    found = {}
    for name in set(listed["weight_map"].values()) if listed else ["model.safetensors"]:
        with safe_open(folder / name, "numpy") as file:
            assert file.metadata() == {"format": "pt", "note": NOTE}, file.metadata()
            assert not listed or set(file.keys()) == {key for key, at in listed["weight_map"].items() if at == name}
            found |= {key: file.get_tensor(key) for key in file.keys()}
    assert not listed or listed["metadata"]["total_size"] == sum(array.nbytes for array in found.values())
    return found


def converted(array, name):
    return array.astype(np.float32).astype(TYPES[name])


def fitting(array, name):
    """With 0 for each finite value that would become plus infinity."""
    result = array.copy()
    result[np.isfinite(array) & (converted(array, name) == np.inf)] = 0
    return result


def write(root, everything):
    save_file(everything, root / "one.safetensors", {"note": NOTE})
    shards = {key: f"model-0000{1 + i % 2}-of-00002.safetensors" for i, key in enumerate(everything)}
    for shard in set(shards.values()):
        save_file({key: everything[key] for key in shards if shards[key] == shard}, root / shard, {"note": NOTE})
    (root / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}, indent=2))


def copy(source, target, name, max_file_bytes):
    command = [sys.argv[1], source, target, name, str(max_file_bytes)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def check(source, target, name, max_file_bytes):
    done = copy(source, target, name, max_file_bytes)
    assert done.returncode == 0, done.stderr
    assert (target / "model.safetensors").exists() == (max_file_bytes == 0)
    found = read(target)
    assert found.pop("own") == 0.5 and found.keys() == tensors.keys()
    for key, array in tensors.items():
        expected = converted(fitting(array, name), name)
        assert (found[key].dtype, found[key].shape) == (expected.dtype, expected.shape), key
        is_number = ~np.isnan(expected)
        assert (np.isnan(found[key]) != is_number).all(), (key, name)
        assert found[key][is_number].tobytes() == expected[is_number].tobytes(), (key, name)


with tempfile.TemporaryDirectory() as scratch, np.errstate(all="ignore"):
    root = Path(scratch)
    for type_name in TYPES:
        write(root, {key: fitting(array, type_name) for key, array in tensors.items()} | unused)
        check(root / "one.safetensors", root / "out", type_name, 300_000)
        check(root, root / "out", type_name, 0)
    tensors["f64"][0] = np.inf  # It is allowed, and must not hide the others. The bf16 tensor has one too.
    for key, type_name in (("f64", "f32"), ("f32", "bf16"), ("bf16", "f16")):
        write(root, {key: tensors[key]})
        too_large = copy(root / "one.safetensors", root / "refused", type_name, 0)
        assert too_large.returncode == 1 and f"'{key}'" in too_large.stderr, too_large
        assert not list(root.glob("refused/*"))
print(f"accel and safetensors agree on {len(tensors)} tensors in {len(TYPES)} types")
