#!/usr/bin/env bash
# The GPU path's checks that are too slow for `./run test`, which comes first. None needs a GPU.
#
#   tests/backends/nccl/ci.sh [STAGE...]   by default all of them, side by side
#
#   tsan, asan   the suite on the double under a sanitizer; tsan also drops each stream wait in turn
#   cuda12       builds for sm_70 with CUDA 12, its cuBLAS and its NCCL, from conda-forge
#   libtorch     builds accel::torch's cases and its example with PyTorch's CUDA wheel
#   installed    builds for sm_75, sm_80 and sm_90 with the installed toolkit, checks the machine code, and rehearses
#                gpu-check
#   finding      the oldest and the newest CMake find NCCL and cuBLAS wherever they lie
set -euo pipefail
cd "$(dirname "$0")/../../.."
# shellcheck source=cmake/setup.sh
source cmake/setup.sh
export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}

under_sanitizer() {
  configure --preset "$1"
  cmake --build "build-$1" -j 1 --target nccl_suite_on_double
  ACCEL_TEST_JOBS=4 "build-$1/tests/nccl_suite_on_double"
}

cuda12() {
  local prefix
  prefix=$(need_conda cuda12 cuda-version=12.9 cuda-nvcc-impl cuda-cudart-static libcublas-dev nccl)
  # Its NCCL needs the newer libstdc++ beside it, which the loader finds and the linker does not.
  configure -B build-cuda12 -DACCEL_NCCL=ON -DACCEL_GLOO=OFF -DACCEL_BUILD_TESTS=OFF -DCMAKE_CUDA_ARCHITECTURES=70 \
    -DCMAKE_CUDA_COMPILER="$prefix/bin/nvcc" -DNCCL_ROOT="$prefix" \
    -DCMAKE_EXE_LINKER_FLAGS=-Wl,--allow-shlib-undefined
  cmake --build build-cuda12 -j 1 --target hello seq2seq_cuda
  ACCEL_NPROC=1 build-cuda12/examples/hello
}

libtorch() {
  local prefix
  prefix=$(need_venv cuda-torch --no-compile torch==2.13.0)
  PATH=$prefix/bin:$PATH configure -B build-cuda-libtorch -DACCEL_TORCH=ON -DACCEL_NCCL=ON -DCMAKE_CUDA_ARCHITECTURES=90
  cmake --build build-cuda-libtorch -j 1 --target libtorch_tests_on_gpu classifier
  [[ $(ldd build-cuda-libtorch/examples/classifier) == *libtorch_cuda* ]]
  build-cuda-libtorch/tests/libtorch_tests_on_gpu --count >/dev/null
  echo "it links and loads, and nothing ran on a GPU"
}

installed() {
  local tools folder=build wanted='75-real;80-real;90'
  if ! grep -q "^CMAKE_CUDA_ARCHITECTURES:.*$wanted$" build/CMakeCache.txt; then
    folder=build-architectures
    configure -B "$folder" -DACCEL_NCCL=ON -DACCEL_BUILD_TESTS=OFF -DCMAKE_CUDA_ARCHITECTURES="$wanted"
  fi
  cmake --build "$folder" -j 1 --target accel_nccl seq2seq_cuda
  tools=$(need_venv cuobjdump nvidia-cuda-cuobjdump==13.2.86 nvidia-cuda-nvdisasm==13.2.86)
  python3 tests/backends/nccl/machine_code.py "$tools"/lib/python*/site-packages/nvidia/cu13/bin "$folder/libaccel_nccl.a"
  ./run gpu-check --rehearse --built build
}

stage() {
  case $1 in
    tsan | asan) under_sanitizer "$1" ;;
    cuda12) cuda12 ;;
    libtorch) libtorch ;;
    installed) installed ;;
    finding) tests/backends/nccl/finding.sh ;;
    *) echo "There is no stage '$1'. Choose from tsan, asan, cuda12, libtorch, installed and finding." && return 2 ;;
  esac
}

need_build_tools
need_packages doctest-dev
need_sanitizers
configure --preset test
if [[ ! -d build/CMakeFiles/accel_nccl.dir ]]; then
  echo "SKIPPED: the GPU path's checks, because there is no CUDA toolkit with NCCL."
  exit 0
fi

(($#)) || set -- tsan asan cuda12 libtorch installed finding
logs=$(mktemp -d)
trap 'rm -rf "$logs"' EXIT
pids=()
for name in "$@"; do
  stage "$name" >"$logs/${#pids[@]}" 2>&1 &
  pids+=($!)
done

status=0
for i in "${!pids[@]}"; do
  if wait "${pids[i]}"; then
    echo "$1 passed: $(tail -n 1 "$logs/$i")"
  else
    cat "$logs/$i"
    echo "$1 FAILED"
    status=1
  fi
  shift
done
exit $status
