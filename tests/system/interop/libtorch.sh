#!/usr/bin/env bash
# Builds examples/libtorch and its tests, and compares its weights with those of PyTorch's DistributedDataParallel.
set -euo pipefail
cd "$(dirname "$0")/../../.."
# shellcheck source=cmake/setup.sh
source cmake/setup.sh

need_build_tools
need_packages doctest-dev
torch=$(need_torch)
# A folder of its own, as libtorch's headers would add a minute to every later build of the tests.
out=build-libtorch
prefixes="$torch;$("$torch/bin/python" -c 'import torch; print(torch.utils.cmake_prefix_path)')"
configure --preset test -B $out -DACCEL_NCCL=OFF -DCMAKE_PREFIX_PATH="$prefixes" --log-level=ERROR
cmake --build $out -j "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target libtorch_ddp libtorch_tests

export OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo
ctest --test-dir $out -R '^libtorch_tests$' --output-on-failure --no-tests=error
rm -f $out/weights.pt
ACCEL_NPROC=2 $out/examples/libtorch_ddp $out/weights.pt
"$torch/bin/torchrun" --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 \
  tests/system/interop/libtorch_ddp.py $out/weights.pt
