#!/usr/bin/env bash
# installed.sh CMAKE BUILD: the benchmarks run from where they were installed, also after a move.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
"$1" --install "$2" --component programs --prefix "$work/first" >/dev/null
mv first 'other place'
export PATH="$work/other place/bin:$PATH" ACCEL_BACKEND=shm
unset LD_LIBRARY_PATH
for name in all_reduce all_gather reduce_scatter broadcast reduce alltoall sendrecv gather scatter; do
  [[ $("${name}_perf" -g 2 -b 1K -e 1K) == "# accel, backend shm, $name"$'\n'*"values : 0 OK"* ]]
done
[[ $(cluster_check -g 1 --min-time 0 --instance-type none) == OK:* ]]
