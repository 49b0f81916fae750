#!/usr/bin/env bash
# Installs and builds what the chosen comparisons need, then runs them.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=cmake/setup.sh
source cmake/setup.sh

usage() {
  cat <<'END'
usage: ./run bench [--runs N] [--out FOLDER] [PART...]
Runs accel and its peers in turns, 5 times, and writes the medians to out/bench. With no PART, all of them:
  allreduce     2 ranks, against tuned Open MPI 4 and 5, MPICH 5 and Intel MPI
  hosts         the same on two hosts, against Open MPI 5 over TCP
  bf16          16-bit allreduce, against float
  crowded       4 and 8 ranks, against Open MPI 5
  step          what a gradient step adds, against a lean PyTorch DDP
  libtorch      the same for ResNet-18 with TorchParallel
  overlap       how much communication the backward pass hides, on a link of 1 Gbit/s
  sharding      memory, time and prefetching at each level of sharding, against FSDP2
  recovery      a restart after a kill, the readiness for it, and checkpoints against memcpy and dd
  scaling       ten times the parameters, tensors and evaluation samples
  seq2seq       training the example, against PyTorch DDP
  reproducible  the example's reproducible mode, against its default
  t5            fine-tuning t5-small, against Transformers with DDP
END
  exit "$1"
}

parts=() options=()
while (($#)); do
  case $1 in
    --runs) [[ ${2:-} =~ ^[1-9][0-9]*$ ]] || usage 2 >&2 ;;&
    --out) [[ -n ${2:-} ]] || usage 2 >&2 ;;&
    --runs | --out) options+=("$1" "$2") && shift ;;
    -h | --help) usage 0 ;;
    *) parts+=("$1") ;;
  esac
  shift
done
((${#parts[@]})) || parts=(allreduce hosts bf16 crowded step libtorch overlap sharding recovery scaling seq2seq reproducible t5)

packages=() targets=()
for part in "${parts[@]}"; do
  case $part in
    allreduce) packages+=(libopenmpi-dev) targets+=(all_reduce_perf {system_mpi,openmpi,mpich,intel_mpi}_perf) ;;
    hosts) packages+=(iproute2) targets+=(all_reduce_perf openmpi_perf) ;;
    bf16) targets+=(all_reduce_perf) ;;
    crowded) targets+=(all_reduce_perf openmpi_perf) ;;
    step) targets+=(step) ;;
    libtorch) build_with_torch resnet_step ;;
    overlap | sharding) packages+=(iproute2) targets+=(all_reduce_perf step) ;;
    recovery) targets+=(recovery seq2seq) ;;
    scaling) packages+=(libbenchmark-dev) targets+=(step micro) ;;
    seq2seq | reproducible) packages+=(pocketsphinx-en-us) targets+=(seq2seq) ;;
    t5) packages+=(trans-de-en) targets+=(t5) ;;
    *) echo "'$part' is not a part." >&2 && usage 2 >&2 ;;
  esac
done

need_build_tools
need_packages "${packages[@]}"
need_program python3 python3
python=$(need_venv bench 'matplotlib>=3.6')/bin/python
if [[ " ${parts[*]} " =~ \ (step|libtorch|sharding|seq2seq|t5)\  ]]; then
  ACCEL_TORCH=$(need_torch)
  export ACCEL_TORCH
fi
if [[ " ${parts[*]} " == *" t5 "* ]]; then
  T5_MODEL=$(need_t5 google-t5/t5-small)
  export T5_MODEL T5_PAIRS=$t5_pairs
fi
export PEER_MPIS=$tools_dir
[[ ${targets[*]} != *openmpi_perf* ]] || need_conda openmpi openmpi=5 >/dev/null
[[ ${targets[*]} != *mpich_perf* ]] || need_conda mpich mpich=5 >/dev/null
[[ ${targets[*]} != *intel_mpi_perf* ]] || need_venv intel_mpi impi-rt impi-devel >/dev/null
configure --preset release -DACCEL_PEER_MPIS="$tools_dir/openmpi;$tools_dir/mpich;$tools_dir/intel_mpi"
((!${#targets[@]})) || build release "${targets[@]}"
exec "$python" -B -m bench.compare "${options[@]}" "${parts[@]}"
