#!/usr/bin/env bash
# The oldest and the newest CMake must find NCCL and cuBLAS in the toolkit, beside it, or only in PyTorch's wheels. The
# layouts are made of links to this machine's toolkit, as build/ has found it.
set -euo pipefail
cd "$(dirname "$0")/../../.."
# shellcheck source=cmake/setup.sh
source cmake/setup.sh

cached() { sed -n "s/^$2:[A-Z]*=//p" "$1/CMakeCache.txt"; }

real=$(dirname "$(dirname "$(realpath "$(cached build CMAKE_CUDA_COMPILER)")")")
nccl=$(realpath "$(cached build NCCL_LIBRARY)") cublas=$(realpath "$(cached build CUBLAS_LIBRARY)")
if [[ $nccl != "$real"/* || $cublas != "$real"/* ]]; then
  echo "SKIPPED: NCCL or cuBLAS lies outside the toolkit, where it cannot be hidden."
  exit 0
fi
version=$("$real/bin/nvcc" --version | sed -n 's/.*release \([0-9.]*\),.*/\1/p')
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
toolkit=$work/cuda/$version

# nvcc is copied, because it finds its toolkit by its own path.
make_bare_toolkit() {
  rm -rf "$work"/{cuda,math_libs,nccl,site}
  mkdir -p "$toolkit"
  cp -rsL "$real"/{bin,nvvm,include} "$toolkit"
  cp --remove-destination "$real/bin/nvcc" "$toolkit/bin"
  mkdir -p "$toolkit"/{lib64,"targets/$(uname -m)-linux"}
  ln -s "$real"/lib64/lib{cudart,cudadevrt,culibos}* "$toolkit/lib64"
  ln -s ../../include "$toolkit/targets/$(uname -m)-linux/include"
  ln -s ../../lib64 "$toolkit/targets/$(uname -m)-linux/lib"
  rm "$toolkit"/include/{nccl,cublas}*.h
}

# put nccl|cublas PREFIX LIBRARY
put() {
  mkdir -p "$2/include" "$(dirname "$2/$3")"
  ln -s "$real/include/$1"*.h "$2/include"
  ln -s "${!1}" "$2/$3"
}

# Searches afresh, but keeps what CMake has learnt about the compilers.
configure() {
  env -i PATH=/usr/bin:/bin PYTHONPATH="$work/site" "$cmake" --preset release -G Ninja -B "$build" \
    -U 'NCCL_*' -U 'CUBLAS_*' -U 'CUDA_cublas*' -U CMAKE_PREFIX_PATH -DCMAKE_CUDA_COMPILER="$toolkit/bin/nvcc" \
    -DCMAKE_IGNORE_PATH='/usr/local/lib;/usr/local/lib64' -DCMAKE_CXX_FLAGS_RELEASE= "$@" >"$work/output" 2>&1 ||
    fail "configuring failed"
}

fail() { cat "$work/output" && echo "$cmake: $1" && exit 1; }

# expect NCCL_PREFIX CUBLAS_PREFIX
expect() {
  local name
  for name in NCCL CUBLAS; do
    [[ $(cached "$build" ${name}_LIBRARY) == "$1"/* && $(cached "$build" ${name}_INCLUDE_DIR) == "$1"/* ]] ||
      fail "$name was not taken from $1"
    shift
  done
}

for age in oldest newest; do
  cmake=$(need_cmake $age)/cmake build=$work/build-$age

  make_bare_toolkit
  put nccl "$work/site/nvidia/nccl" lib/libnccl.so.2
  configure
  grep -q "cuBLAS was not found" "$work/output" || fail "nothing says that cuBLAS is missing"

  for wheel in cublas "cu${version%.*}"; do # As CUDA 12 and CUDA 13 name it. The second is found first.
    put cublas "$work/site/nvidia/$wheel" "lib/libcublas.so.${version%.*}"
    configure
    expect "$work/site/nvidia/nccl" "$work/site/nvidia/$wheel"
  done
  for target in seq2seq_cublas_api step_objects; do
    [[ $(ninja -C "$build" -t commands $target | tee "$work/output") == *"-isystem $work/site"* ]] ||
      fail "$target does not use the wheel's header"
  done

  put nccl "$work/nccl" lib/libnccl.so
  put cublas "$work/math_libs/$version" lib64/libcublas.so
  configure -DCMAKE_PREFIX_PATH="$work/nccl"
  expect "$work/nccl" "$work/math_libs"

  put nccl "$toolkit" lib64/libnccl.so
  put cublas "$toolkit" lib64/libcublas.so
  configure
  expect "$toolkit" "$toolkit"
  configure -DNCCL_ROOT="$work/nccl" -DCUBLAS_ROOT="$work/site/nvidia/cublas"
  expect "$work/nccl" "$work/site/nvidia/cublas"
done

"$cmake" --preset release -G Ninja -B "$work/as-installed" >"$work/output" 2>&1 || fail "configuring failed"
[[ $(realpath "$(cached "$work/as-installed" CUBLAS_LIBRARY)") == "$cublas" ]] || fail "cuBLAS was not found"
echo "both CMakes find NCCL and cuBLAS in each layout"
