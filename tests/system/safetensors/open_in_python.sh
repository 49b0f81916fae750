#!/usr/bin/env bash
# Installs Python's safetensors, and opens the checkpoint of every format version with it. Then passes plain
# weights back and forth between it and accel.
set -euo pipefail
cd "$(dirname "$0")/../../.."
# shellcheck source=cmake/setup.sh
source cmake/setup.sh
python=$(need_venv safetensors safetensors==0.6.2 numpy ml_dtypes)/bin/python here=tests/system/safetensors
"$python" $here/open_in_python.py tests/support/checkpoints/version-1/*
mkdir -p build
"${CXX:-g++}" -std=c++20 -Iinclude $here/copy_weights.cpp -o build/copy_weights -pthread
"$python" $here/exchange_weights.py build/copy_weights
