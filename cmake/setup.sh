#!/usr/bin/env bash
# Functions that install what the project's commands need. Source it from the repository's root.

tools_dir=${ACCEL_TOOLS_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/accel}

# Installs those of the Debian or Ubuntu packages that are missing. Without the right to, prints the command and fails.
need_packages() {
  local package missing=() as_root=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu: assuming that the equivalents of these are installed: $*" >&2
    return 0
  fi
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | head -n 1) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    as_root=(sudo -n)
    if ! sudo -n true 2>/dev/null; then
      echo "Packages are missing. Install them, then try again:" >&2
      echo "  sudo apt-get update && sudo apt-get install ${missing[*]}" >&2
      return 1
    fi
  fi
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get -qq -o DPkg::Lock::Timeout=300 update >&2 || true # A stale extra source need not stop us.
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -y --no-install-recommends -o DPkg::Lock::Timeout=300 install "${missing[@]}" >/dev/null
}

# need_program NAME PACKAGE: for tools that people often have from elsewhere.
need_program() { command -v "$1" >/dev/null || need_packages "$2"; }

# need_conda NAME PACKAGES...: makes a conda-forge environment once, and prints its folder.
need_conda() {
  local prefix=$tools_dir/$1 conda
  shift
  if [[ $(cat "$prefix/.packages" 2>/dev/null) != "$*" ]]; then
    if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
      echo "This needs $* from conda-forge. Install micromamba, then try again." >&2
      return 1
    fi
    echo "Installing $* into $prefix" >&2
    rm -rf "$prefix"
    "$conda" create -y -q -p "$prefix" --override-channels -c conda-forge "$@" >&2 || return 1
    echo "$*" >"$prefix/.packages"
  fi
  echo "$prefix"
}

# Prints the folder of an environment with PyTorch, libtorch, accelerate and Transformers. ACCEL_TORCH names one that you have.
need_torch() {
  if [[ -n ${ACCEL_TORCH:-} ]]; then
    echo "$ACCEL_TORCH"
  else
    need_conda torch python=3.12 pytorch-cpu accelerate safetensors transformers sentencepiece sacrebleu
  fi
}

# need_venv NAME REQUIREMENTS...: makes a Python virtual environment once, and prints its folder.
need_venv() {
  local prefix=$tools_dir/$1
  shift
  if [[ $(cat "$prefix/.packages" 2>/dev/null) != "$*" ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || need_packages python3-venv || return 1
    python3 -m venv --clear "$prefix" && "$prefix/bin/pip" install -q --disable-pip-version-check "$@" >&2 || return 1
    echo "$*" >"$prefix/.packages"
  fi
  echo "$prefix"
}

# need_t5 NAME...: fetches these models from the hub and prints their folders. It puts English-German pairs in $t5_pairs.
t5_pairs=$tools_dir/english-german
need_t5() {
  local hub
  need_program python3 python3 && need_packages trans-de-en && hub=$(need_venv hub huggingface_hub) &&
    "$hub/bin/python" -B examples/t5/fetch.py "$t5_pairs" "$@"
}

# Prints a folder with the unpacked files of Fashion-MNIST.
need_fashion_mnist() {
  local folder=$tools_dir/fashion-mnist name
  mkdir -p "$folder"
  for name in {train,t10k}-{images-idx3,labels-idx1}-ubyte; do
    [[ -f $folder/$name ]] || {
      need_packages dataset-fashion-mnist && gunzip <"/usr/share/datasets/fashion-mnist/$name.gz" >"$folder/partial" &&
        mv "$folder/partial" "$folder/$name"
    } || return 1
  done
  echo "$folder"
}

# need_cmake oldest|newest: prints the folder of a cmake at that end of the supported range.
need_cmake() {
  local version=4.5.1 prefix
  [[ $1 == newest ]] || version=3.22.6
  prefix=$(need_venv "cmake-$version" "cmake==$version") && echo "$prefix/bin"
}

need_build_tools() {
  need_program g++ g++ && need_program cmake cmake && need_program ninja ninja-build && need_program ccache ccache &&
    need_packages pkg-config libopenblas-dev libcli11-dev nlohmann-json3-dev libicu-dev libcsv-dev libgloo-dev \
      libsentencepiece-dev
}

# For the presets asan and tsan. Suppressions need the symbolizer, which is in llvm-19.
need_sanitizers() { need_packages clang-19 libclang-rt-19-dev llvm-19; }

# configure CMAKE_ARGUMENTS...: folders that get the same flags share their objects through ccache.
configure() {
  CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} cmake --log-level=WARNING ${CI:+-DACCEL_WERROR=ON} "$@" >/dev/null
}

# build PRESET [TARGET...]
build() {
  local preset=$1
  shift
  configure --preset "$preset" && cmake --build --preset "$preset" -j "$(nproc)" ${1:+--target "$@"}
}

# build_with_torch TARGET...: in a folder of its own, as libtorch's headers would add minutes to every later build.
build_with_torch() {
  local torch
  need_build_tools && need_packages doctest-dev && torch=$(need_torch) &&
    configure --preset test -B build-libtorch -U 'ACCEL_TORCH_*' -DACCEL_TORCH=ON -DTorch_ROOT="$torch" -DACCEL_NCCL=OFF &&
    cmake --build build-libtorch -j "$(nproc)" --target "$@"
}
