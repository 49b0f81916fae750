#!/usr/bin/env bash
# node-report.sh [FILE]: writes this node's versions, topology, collective sweeps, step scaling and verdict to one file.
# A command that fails or hangs is noted there, and the rest go on.
set -euo pipefail
if [[ ${1:-} == -* || $# -gt 1 ]]; then
  echo "usage: ./run node-report [FILE]    (out/node-report.txt)" >&2
  exit 2
fi
cd "$(dirname "$0")/.."
# shellcheck source=cmake/setup.sh
source cmake/setup.sh

deadline=$((SECONDS + 570))
report=${1:-out/node-report.txt}
mkdir -p "$(dirname "$report")"
: >"$report"
need_build_tools
build release all_reduce_perf cluster_check step
((deadline > SECONDS + 180)) || deadline=$((SECONDS + 180)) # A slow set-up should not leave the report empty.
failures=0 last=''

say() { printf '%s\n' "$@" | tee -a "$report"; }
heading() { say '' "======== $1"; }

# Runs a command for at most two minutes, and leaves its output in $last.
record() {
  local seconds=$((deadline - SECONDS < 120 ? deadline - SECONDS : 120)) status=0
  say '' "\$ $*"
  if ((seconds > 0)); then last=$(timeout -k 5 "$seconds" "$@" 2>&1) || status=$?; else last='Out of time.' status=124; fi
  say "$last"
  ((status == 0)) || say "FAILED with status $status"
  return $status
}

describe() { if command -v "$1" >/dev/null; then record "$@" || true; else say '' "There is no $1."; fi; }
measure() { record "$@" || failures=$((failures + 1)); }

heading Versions
describe date -u
describe git describe --always --dirty
describe uname -srm
describe grep PRETTY_NAME /etc/os-release
describe "${CXX:-g++}" --version
describe nvcc --version
describe nvidia-smi
say '' 'Variables:' "$(env | grep -E '^(ACCEL|NCCL|FI|CUDA|OMP)_' | sort || true)"

heading Topology
[[ ! -r /sys/class/dmi/id/product_name ]] || describe cat /sys/class/dmi/id/product_name
describe lscpu
describe free -h
describe nvidia-smi topo -m
describe fi_info -p efa -t FI_EP_RDM

heading 'Each device, and the collectives between them'
checked=$(mktemp -d)
trap 'rm -rf "$checked"' EXIT
measure build/bench/cluster_check --out "$checked"
verdict=$(grep -vE '^(cluster_check: |It took )' <<<"$last" || true)

heading Collectives
measure build/bench/all_reduce_perf -b 8 -e 8
devices=$(grep -c '^#  Rank' <<<"$last" || true)
if [[ $last == *'# accel, backend nccl'* ]]; then
  sweep=(-b 8 -e 2G -w 5 --raw) model=(--layers 12 --width 4096 --rows 4096) most=$devices
else
  sweep=(-b 8 -e 64M -n 5 --min-time 0.02) model=(--layers 12 --rows 64) most=8
fi
measure build/bench/all_reduce_perf "${sweep[@]}" -f 2
for collective in all_gather reduce_scatter broadcast; do measure "build/bench/${collective}_perf" "${sweep[@]}" -f 16; done

heading 'Training step'
summary=('ranks  optimizer  step (ms)  samples/s  efficiency') alone=''
for ranks in 1 2 4 8; do
  ((ranks <= most)) || continue
  for optimizer in plain sharded; do
    flags=("${model[@]}")
    [[ $optimizer == plain ]] || flags+=(--sharded)
    [[ $optimizer == plain || $ranks != 1 ]] || continue
    measure build/bench/step -g $ranks "${flags[@]}"
    [[ $last =~ whole\ ([0-9.]+).*throughput\ ([0-9.]+) ]] || continue
    ms=${BASH_REMATCH[1]} speed=${BASH_REMATCH[2]} note=''
    ((ranks > 1)) || alone=$ms
    ((ranks <= devices)) || note='  (more ranks than cores)'
    efficiency=$(LC_ALL=C awk -v alone="$alone" -v ms="$ms" 'BEGIN { if (alone) printf "%.0f%%", 100 * alone / ms }')
    summary+=("$(printf '%5d  %-9s  %9s  %9s  %10s%s' $ranks $optimizer "$ms" "$speed" "$efficiency" "$note")")
  done
done

heading 'Scaling, with the same work on each rank'
say "${summary[@]}"

heading Verdict
say "$verdict" '' "$failures measurements failed. This took $SECONDS s."
echo "The report is in $report"
((failures == 0))
