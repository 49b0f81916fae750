#!/usr/bin/env bash
# The part of run.sh that runs in its namespaces: hello and a short training under each case, and the stops.
# Usage: inside.sh quick|full PATTERN
set -euo pipefail
: "${here:?}" "${hello:?}" "${seq2seq:?}" "${bench:?}"
if (($$ != 1)) || [[ -n $(ip route show table all) ]]; then
  echo "inside.sh must have fresh namespaces, with no route. Use run.sh." >&2
  exit 1
fi
mount -t tmpfs tmpfs /run
[[ "$here ${torch:?} ${toolkit:?}" == */tmp/* ]] || mount -t tmpfs tmpfs /tmp # The launchers leave files there.
export scratch=/run/interop
mkdir -p "$scratch/bin"
ln -s "$(command -v mpirun.openmpi)" "$scratch/bin/mpirun" # Whichever the system prefers, the toolkit needs this one.
export PATH=$here/bin:$scratch/bin:$PATH HOME=$scratch ACCEL_TIMEOUT=120 OMP_NUM_THREADS=1
# shellcheck source=tests/system/interop/hosts.sh
source "$here/hosts.sh"
# shellcheck source=tests/system/interop/cases.sh
source "$here/cases.sh"

# Each rank must print its line once. Launchers put their own tags in front.
try_hello() {
  "$1" "$hello" >"$scratch/out" 2>&1 || return
  [[ $(grep -oE 'rank [0-9]+ of [0-9]+: sum [0-9]+' "$scratch/out" | sort) == \
    "$(seq -f "rank %g of $2: sum $(($2 * ($2 + 1) / 2))" 0 $(($2 - 1)))" ]]
}

try_training() {
  rm -rf "$scratch/run"
  "$1" "$seq2seq" --data "$scratch/pairs.tsv" --out "$scratch/run" --max-steps 2 --global-batch 8 >"$scratch/out" 2>&1 ||
    return
  grep -qE "\"world_size\": *$2\b" "$scratch/run/metrics.json" && grep -qE '"steps": *2\b' "$scratch/run/metrics.json"
}

# Each task starts two ranks, which form one job.
try_sweep() {
  "$1" "$bench/all_reduce_perf" -g 2 -b 1K -e 1K >"$scratch/out" 2>&1 || return
  (($(grep -c '#  Rank ' "$scratch/out") == 2 * $2)) && grep -q 'values : 0 OK' "$scratch/out"
}

try_check() {
  "$1" "$bench/cluster_check" -g 1 --size 64K --min-time 0 --slow-below 0 --instance-type none \
    --out "$scratch/run" >"$scratch/out" 2>&1 || return
  grep -qE "OK: .* with $2 cores" "$scratch/out"
}

# The manual's script, with a floor that no host reaches. Slurm must then take the list of hosts to exclude.
try_sbatch_script() {
  local status=0
  PATH=$bench:$PATH slurm sbatch --wait --nodes 2 --chdir "$scratch" --output "$scratch/out" \
    "$here/../../../bench/cluster/check.sbatch" -g 1 --size 64K --min-time 0 --floor memory=1e8 >/dev/null || status=$?
  ((status != 77)) || return 77
  ((status == 1)) && [[ $(cat "$scratch"/cluster_check-*/exclude.txt) == algo-1,algo-2 ]] &&
    ! slurm srun --exclude "$(cat "$scratch"/cluster_check-*/exclude.txt)" true 2>>"$scratch/out"
}

# Waits up to a minute for a condition.
eventually() {
  local end=$((SECONDS + 60))
  until "$@"; do ((SECONDS < end)) && sleep 0.05 || return; done
}
no_rank_left() { ! pgrep --exact --runstates R,S,D,T seq2seq >/dev/null; }

# Stops a run that would go on for hours with no checkpoint. No rank may stay, and every step made must be saved.
try_stop() {
  local log=$scratch/run/log.jsonl status=0 job pid
  rm -rf "$scratch/run"
  "$1" "$seq2seq" --data "$scratch/pairs.tsv" --out "$scratch/run" --epochs 100000 --global-batch 8 --checkpoint-every 0 \
    >"$scratch/out" 2>&1 &
  job=$!
  eventually test -s "$log" -o ! -d "/proc/$job" && [[ -s $log ]] && "${@:2}" && eventually no_rank_left || status=1
  for pid in $(pgrep --exact seq2seq); do kill -KILL "$pid" 2>/dev/null; done
  wait "$job" || (($? != 77)) || return 77
  ((status == 0)) && compgen -G "$scratch/run/checkpoints/*[-0]$(wc -l <"$log").*" >/dev/null
}

# Kills a rank of such a run. The launcher's own restart must resume from no earlier than the newest step in the log.
try_loss() {
  local log=$scratch/run/log.jsonl status=0 job logged=0 pid
  rm -rf "$scratch/run"
  "$1" "$seq2seq" --data "$scratch/pairs.tsv" --out "$scratch/run" --epochs 100000 --global-batch 8 --checkpoint-every 0 \
    >"$scratch/out" 2>&1 &
  job=$!
  eventually test -s "$log" -o ! -d "/proc/$job" && [[ -s $log ]] && logged=$(wc -l <"$log") && signal_one_rank KILL &&
    eventually grep -q 'resuming after' "$scratch/out" || status=1
  for pid in $(pgrep --exact seq2seq); do kill -KILL "$pid" 2>/dev/null; done
  wait "$job" || (($? != 77)) || return 77
  ((status == 0)) && (($(grep -oPm1 'resuming after \K\d+' "$scratch/out") >= logged))
}

# Usage: report CASE WHAT COMMAND...
report() {
  local began=$SECONDS status=0 verdict
  "${@:3}" </dev/null || status=$?
  reset_names
  case $status in
    0) verdict=ok ;;
    77) verdict=SKIPPED ;;
    *) verdict=FAILED failures=$((failures + 1)) && tail -n 40 "$scratch/out" ;;
  esac
  printf '%-8s %-45s %-36s %4d s\n' "$verdict" "$1" "$2" $((SECONDS - began))
  tried=$((tried + 1))
}

try_submit() { "${sdk:?}/bin/python" -B "$here/submit_stubbed.py" >"$scratch/out" 2>&1; }

printf '%s\n' {a..e}{f..j}{k..o} | while read -r word; do printf '%s\t%s\n' "$word" "${word:1}"; done >"$scratch/pairs.tsv"
make_hosts
failures=0 tried=0
for row in "${stops[@]}"; do
  read -r launcher quick how <<<"$row"
  [[ stop_$launcher =~ $2 && ($1 == full || $quick == quick) ]] || continue
  # shellcheck disable=SC2086
  report "stop_$launcher" "$how" try_stop "$launcher" $how
done
for launcher in torchrun_with_restart srun_twice; do
  if [[ loss_$launcher =~ $2 ]]; then report "loss_$launcher" "a rank is killed" try_loss "$launcher"; fi
done
for row in "${cases[@]}"; do
  read -r launcher ranks quick <<<"$row"
  [[ $launcher =~ $2 ]] || continue
  for program in hello training; do
    [[ $1 == full || $quick == all || $quick == "$program" ]] || continue
    report "$launcher" "$program, $ranks ranks" "try_$program" "$launcher" "$ranks"
  done
done
for row in "${benchmarks[@]}"; do
  read -r launcher tasks quick <<<"$row"
  [[ bench_$launcher =~ $2 && ($1 == full || $quick == quick) ]] || continue
  report "bench_$launcher" "all_reduce_perf -g 2, $tasks tasks" try_sweep "$launcher" "$tasks"
  report "bench_$launcher" "cluster_check, $tasks tasks" try_check "$launcher" "$tasks"
done
if [[ $1 == full && bench_sbatch_script =~ $2 ]]; then report bench_sbatch_script "check.sbatch" try_sbatch_script; fi
if [[ $1 == full && sagemaker_submit =~ $2 ]]; then report sagemaker_submit "the SDK, stubbed" try_submit; fi
echo "interop: $failures of $tried failed"
((failures == 0 && tried > 0))
