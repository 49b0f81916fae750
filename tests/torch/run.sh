#!/usr/bin/env bash
# Tests accel::torch: its cases, the comparison with Python, and the example with a resume and on two hosts.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=cmake/setup.sh
source cmake/setup.sh

need_packages iproute2
torch=$(need_torch)
data=$(need_fashion_mnist)
build_with_torch libtorch_tests classifier
tests=$PWD/build-libtorch/tests/libtorch_tests
classifier=$PWD/build-libtorch/examples/classifier
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT
export OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo

"$tests"
"$torch/bin/torchrun" --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 \
  tests/torch/against_python.py "$tests" "$out"

# Ranks that are processes have a generator each, which those of the cases do not.
export ACCEL_NPROC=2
"$classifier" "$data" "$out/whole" 30 | tee "$out/log"
(($(grep -oP '^\d+(?= of 10000)' "$out/log") > 6000))
"$classifier" "$data" "$out/resumed" 12 >/dev/null
"$classifier" "$data" "$out/resumed" 30
cmp "$out"/{whole,resumed}/model.safetensors
echo "the resumed run has the bits of the unbroken one"

isolate=(unshare --net --mount --pid --fork --kill-child --mount-proc)
((EUID == 0)) || isolate+=(--map-root-user)
if ! "${isolate[@]}" true; then
  echo "two hosts: SKIPPED, because this user may not make namespaces. Try as root." >&2
  exit 77
fi
# shellcheck disable=SC2016 # The inner shell expands these.
PATH=$PWD/tests/system/interop/bin:$PATH scratch=$out/hosts ACCEL_NPROC=1 "${isolate[@]}" bash -euc '
  source tests/system/interop/hosts.sh
  start() { on "$1" env -u GLOO_SOCKET_IFNAME NNODES=2 NODE_RANK="$2" MASTER_ADDR=algo-1 MASTER_PORT=29500 "${@:3}"; }
  make_hosts
  on_both start "$@"' - "$classifier" "$data" "$out/apart" 30
cmp "$out"/{whole,apart}/model.safetensors
echo "the run on two hosts has the bits of that on one"
