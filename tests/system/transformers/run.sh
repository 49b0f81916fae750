#!/usr/bin/env bash
# Compares the t5 example with Transformers, on real weights from the hub and on real sentences.
set -euo pipefail
cd "$(dirname "$0")/../../.."
# shellcheck source=cmake/setup.sh
source cmake/setup.sh

need_build_tools
need_packages doctest-dev
python=$(need_torch)/bin/python
models=$(need_t5 google-t5/t5-small google/flan-t5-small)
mapfile -t models <<<"$models"
build test t5 t5_probe
exec "$python" -B tests/system/transformers/compare.py build "$t5_pairs" "${models[@]}" "$@"
