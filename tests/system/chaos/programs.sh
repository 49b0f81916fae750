#!/usr/bin/env bash
# Runs many of tests/suite/programs.cpp's made-up programs, in several processes at once, since their ranks often sleep.
set -euo pipefail
cd "$(dirname "$0")/../../.."
# shellcheck source=cmake/setup.sh
source cmake/setup.sh

usage() {
  echo "usage: ./run chaos --programs N [--backend shm|gloo|double] [--first NUMBER]" >&2
  exit 2
}

count='' first=0 suite=shm_suite
while (($# > 0)); do
  case $1=${2-} in
    --programs=*) count=${2-} ;;
    --first=*) first=${2-} ;;
    --backend=shm | --backend=gloo) suite=$2_suite ;;
    --backend=double) suite=nccl_suite_on_double ;;
    *) usage ;;
  esac
  shift 2 || usage
done
[[ $count =~ ^[1-9][0-9]{0,8}$ && $first =~ ^(0|[1-9][0-9]{0,8})$ ]] || usage

need_build_tools
need_packages doctest-dev
build test "$suite"

jobs=$((2 * $(nproc)))
children=()
for ((job = 0; job < jobs; ++job)); do
  from=$((count * job / jobs)) to=$((count * (job + 1) / jobs))
  ((from < to)) || continue
  ACCEL_TEST_SEED=$((first + from)) ACCEL_TEST_PROGRAMS=$((to - from)) "build/tests/$suite" --minimal '--test-case=made-up*' &
  children+=($!)
done
status=0
for child in "${children[@]}"; do wait "$child" || status=1; done
if ((status == 0)); then echo "All $count programs passed."; else echo "Repeat one with --programs 1 --first NUMBER."; fi
exit $status
