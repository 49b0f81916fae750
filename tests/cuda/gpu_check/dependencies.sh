#!/usr/bin/env bash
# Builds the GPU path and runs it on this machine's GPUs. docs/gpu.md describes the steps.
set -euo pipefail
cd "$(dirname "$0")/../.."
# shellcheck source=cmake/setup.sh
source cmake/setup.sh

usage() {
  cat <<'END'
usage: ./run gpu-check [--pack | --rehearse] [--built FOLDER]
  --pack          on Debian or Ubuntu, gather into build-pack/ what a GPU machine with no network lacks
  --rehearse      build the same, but run the steps on the test double, which says nothing about a GPU
  --built FOLDER  use the programs of this build instead of building in build-gpu/
END
}

pack='build-pack/dependencies.tar.gz'
dictionary=/usr/share/pocketsphinx/model/en-us/cmudict-en-us.dict
mode=check build=build-gpu built='' libraries=${LD_LIBRARY_PATH:-}
while (($#)); do
  case $1 in
    --pack | --rehearse) mode=${1#--} ;;
    --built) build=${2:?--built needs a folder} built=1 && shift ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && exit 2 ;;
  esac
  shift
done

need_dependencies() {
  need_build_tools
  need_packages doctest-dev pocketsphinx-en-us
}

make_pack() {
  local root=build-pack/root system library
  need_dependencies
  system=$(g++ -print-multiarch)
  rm -rf build-pack
  mkdir -p $root/{include,lib/cmake,share/cmake}
  cp -rL /usr/include/{doctest,nlohmann,CLI,utf8proc.h} "/usr/include/$system"/{cblas,openblas_config}.h $root/include
  cp -rL /usr/lib/cmake/doctest $root/lib/cmake
  cp -rL /usr/share/cmake/nlohmann_json $root/share/cmake
  cp $dictionary $root/share
  for library in "/usr/lib/$system"/lib{openblas,utf8proc}.so.?; do
    cp -L "$library" $root/lib
    ln -s "${library##*/}" "$root/lib/$(basename "${library%.?}")"
  done
  ldd $root/lib/libopenblas.so | awk '/gfortran|quadmath/ { print $3 }' | xargs -r cp -L -t $root/lib
  tar -czf $pack -C $root .
  rm -rf $root
  echo "Packed $pack ($(du -h $pack | cut -f 1)). Copy the repository with it to the GPU machine."
}

build_programs() {
  local options=(-DACCEL_NCCL=ON -DACCEL_GLOO=OFF -DCMAKE_CUDA_ARCHITECTURES="$architectures")
  local targets=(nccl_suite_on_gpu seq2seq_tests_on_gpu seq2seq train_host_first train_nvcc_first gpu_step)
  [[ $mode == check ]] || targets+=({nccl_suite,seq2seq_tests,seq2seq,train,gpu_step}_on_double)
  if [[ -f $pack ]]; then
    mkdir -p "$build/packed"
    tar -xzf $pack -C "$build/packed"
    options+=(-DCMAKE_PREFIX_PATH="$PWD/$build/packed")
    dictionary=$build/packed/share/${dictionary##*/}
    export LD_LIBRARY_PATH=$PWD/$build/packed/lib${libraries:+:$libraries}
  elif ! need_dependencies; then
    echo "Without a network, run ./run gpu-check --pack elsewhere first, and bring build-pack/ along." >&2
    exit 1
  fi
  cmake -B "$build" --log-level=WARNING "${options[@]}" >/dev/null
  cmake --build "$build" -j "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${targets[@]}"
}

summary=() failed='' budget=${ACCEL_GPU_CHECK_SECONDS:-580}

skip() { summary+=("SKIPPED  $1: $2"); }

# step NAME SECONDS COMMAND...: a failure does not stop the other steps, because time on a GPU is dear.
step() {
  local name=$1 limit=$2 start=$SECONDS status=0 cases
  shift 2
  if [[ $mode == rehearse ]]; then
    limit=900
  elif ((start + limit > budget)); then
    limit=$((budget - start))
    ((limit > 0)) || { summary+=("FAILED   $name: no time was left for it") failed=1 && return; }
  fi
  echo "== $name"
  timeout -k 5 "$limit" "$@" 2>&1 | tee "$scratch/log" || status=$?
  cases=$(grep -aE '^[0-9]+ cases: ' "$scratch/log" || true)
  case $status in
    0) summary+=("passed   $name ($((SECONDS - start)) s${cases:+; $cases})") ;;
    77) skip "$name" "${cases:-see above}" ;;
    124) summary+=("FAILED   $name: stopped after $limit s") failed=1 ;;
    *) summary+=("FAILED   $name: status $status${cases:+; $cases}") failed=1 ;;
  esac
}

# run_kernels NAME [TOOL...]: every kernel at small sizes, each program as one process on one GPU.
run_kernels() {
  local tool=$1
  shift
  set -- env ACCEL_TEST_JOBS=0 CUDA_VISIBLE_DEVICES="$first_gpu" "$@"
  step "$tool of the device's tests" 30 "$@" "$suite" --source-file='*/device_test.cu'
  step "$tool of the step" 45 "$@" "$gpu_step" --untimed --size 1M --width 33
  step "$tool of seq2seq" 45 "$@" "$seq2seq_tests" --test-case='*matches the CPU in fp16'
}

check_sanitized() {
  local tool
  if [[ $mode == rehearse ]]; then
    run_kernels "a plain run"
    skip compute-sanitizer "it needs a GPU"
  elif command -v compute-sanitizer >/dev/null; then
    for tool in memcheck racecheck; do
      # NCCL and the test of running out of memory both make CUDA calls that are meant to fail.
      run_kernels $tool compute-sanitizer --tool $tool --error-exitcode 1 --report-api-errors no
    done
  else
    skip compute-sanitizer "it is not on PATH"
  fi
}

check_shared_gpu() {
  local name="2 and 3 ranks sharing one GPU"
  # These ranks must be processes, so the cases are ones whose ranks share nothing but their group.
  local files='*/collectives.cpp,*/gather.cpp,*/data_parallel.cpp,*/sharded.cpp'
  ((gpus < 3)) || { skip "$name" "the suite had a GPU for each" && return; }
  step "$name" 150 env ACCEL_TEST_SHARE_GPU=1 NCCL_SOCKET_IFNAME=lo NCCL_NET=Socket NCCL_NET_PLUGIN=none \
    NCCL_IB_DISABLE=1 NCCL_NVLS_ENABLE=0 NCCL_MNNVL_ENABLE=0 NCCL_RAS_ENABLE=0 \
    "$suite" --source-file="$files" --test-case-exclude='*passes a barrier*'
}

check_training() {
  local precision steps=300 fall=0.7 words=20000 batch=256
  # shellcheck disable=SC2016
  local falls='{ last = $2 + 0 } NR == 1 { first = last }
    END { print first, "to", last; exit !(last > 0 && last < fall * first) }'
  [[ $mode == check ]] || steps=2 fall=1.5 words=60 batch=4
  awk -v n=$words 'NR % int(130000 / n) == 0' "$dictionary" >"$scratch/words.dict"
  for precision in fp16 bf16; do
    [[ $precision == fp16 ]] || ((oldest >= 80)) || { skip "training in bf16" "it needs capability 8.0" && continue; }
    step "training in $precision" 60 env ACCEL_BACKEND=nccl "$seq2seq" --data "$scratch/words.dict" --epochs 5 \
      --max-steps $steps --global-batch $batch --precision $precision --out "$scratch/$precision"
    step "the loss falls in $precision" 10 awk -F '"loss":' -v fall=$fall "$falls" "$scratch/$precision/log.jsonl"
  done
}

check_speed() {
  local flags=(--width 724 --width 2048) peer=(bench/gpu/gpu_step_torch.py) python=python3
  if [[ $mode == rehearse ]]; then
    flags=(--untimed --size 64K --width 9) peer+=(--device cpu --repeats 1)
    python=${ACCEL_TORCH:-$tools_dir/torch}/bin/python
  fi
  step "the kernels' bandwidth and the step's time" 60 "$gpu_step" "${flags[@]}"
  cp "$scratch/log" "$scratch/figures"
  if LD_LIBRARY_PATH=$libraries "$python" -c 'import torch' 2>/dev/null; then
    step "PyTorch's step" 60 env LD_LIBRARY_PATH="$libraries" "$python" "${peer[@]}" <"$scratch/figures"
    grep -a '^PyTorch' "$scratch/log" >>"$scratch/figures" || true
  else
    skip "PyTorch's step" "$python has no torch"
  fi
}

if [[ $mode == pack ]]; then
  make_pack
  exit
fi

if [[ $mode == rehearse ]]; then
  capabilities=80 place=double
  export CUDA_DOUBLE_GPUS=1
else
  capabilities=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | tr -d . | grep -E '^[0-9]+$') || {
    echo "gpu-check needs an NVIDIA GPU, and nvidia-smi shows none. Nothing was checked." >&2
    exit 1
  }
  place=gpu
fi
architectures=$(sort -nu <<<"$capabilities" | paste -sd ';')
oldest=${architectures%%;*}
gpus=$(wc -l <<<"$capabilities")
[[ ! -v CUDA_VISIBLE_DEVICES ]] || gpus=$(wc -w <<<"${CUDA_VISIBLE_DEVICES//,/ }")
first_gpu=${CUDA_VISIBLE_DEVICES:-0} first_gpu=${first_gpu%%,*}

if [[ -z $built ]]; then
  build_programs
elif [[ ! -r $dictionary ]]; then
  need_dependencies
fi

suite=$build/tests/cuda.dir/nccl_suite_on_$place
seq2seq_tests=$build/tests/seq2seq.dir/seq2seq_tests_on_$place
seq2seq=$build/examples/seq2seq gpu_step=$build/bench/gpu_step
programs=("$build"/tests/cuda.dir/train_{host,nvcc}_first) argument=both-compilers
if [[ $mode == rehearse ]]; then
  seq2seq=$build/tests/seq2seq.dir/seq2seq_on_double gpu_step=$build/tests/cuda.dir/gpu_step_on_double
  programs=("$build/tests/cuda.dir/train_on_double") argument=''
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
touch "$scratch/log"
export ACCEL_TIMEOUT=60 ACCEL_TEST_JOBS=${ACCEL_TEST_JOBS:-6}

for program in "${programs[@]}"; do
  step "a plain start of ${program##*/}" 30 env ACCEL_BACKEND=nccl "$program" "$argument"
done
check_speed
check_training
step "seq2seq against the CPU" 60 "$seq2seq_tests" --source-file='*/cuda_test.cpp'
step "the suite" 240 "$suite" --source-file-exclude='*/fault_test.cpp,*/step_test.cpp'
check_sanitized
check_shared_gpu

echo "== Summary"
cat "$scratch/figures"
printf '%s\n' "${summary[@]}"
[[ $mode == check ]] || echo "This was a rehearsal on the test double. Nothing ran on a GPU."
[[ -z $failed ]]
