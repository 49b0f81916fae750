#!/usr/bin/env bash
# Fuzzes each parser for SECONDS (default 10) with libFuzzer, AddressSanitizer and UndefinedBehaviorSanitizer.
# Usage: ./run fuzz [SECONDS]
set -euo pipefail
cd "$(dirname "$0")/../../../.."
# shellcheck source=cmake/setup.sh
source cmake/setup.sh
need_packages clang-19 libclang-rt-19-dev

here=tests/unit/launchers/fuzz out=build/fuzz
mkdir -p "$out"
clang++-19 -std=c++20 -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -Iinclude \
  "$here/parsers.cpp" -o "$out/parsers"
for target in json config resources nodes tasks variables greeting messages safetensors index; do
  corpus=("$out/$target")
  mkdir -p "${corpus[0]}"
  if [[ -d $here/seeds/$target ]]; then corpus+=("$here/seeds/$target"); fi
  FUZZ_TARGET=$target "$out/parsers" -max_total_time="${1:-10}" -timeout=10 -artifact_prefix="$out/$target-" \
    "${corpus[@]}" 2>"$out/$target.log" || { tail -n 60 "$out/$target.log"; exit 1; }
  echo "$target: $(tail -n 1 "$out/$target.log")"
done
