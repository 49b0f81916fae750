#!/usr/bin/env bash
# Runs hello and a short training under the real launchers, and stops a training under each.
# The launchers run on two hosts that exist only in namespaces, and that have no route out.
# Usage: run.sh [--quick] [PATTERN]    --quick is the part that CI runs; PATTERN picks from cases.sh.
#        run.sh libtorch               tests accel::torch instead.
set -euo pipefail
cd "$(dirname "$0")/../../.."
# shellcheck source=cmake/setup.sh
source cmake/setup.sh

mode=full
if [[ ${1:-} == --quick ]]; then mode=quick && shift; fi
pattern=${1:-.}
[[ $pattern != libtorch ]] || exec tests/torch/run.sh

isolate=(unshare --net --mount --pid --fork --kill-child --mount-proc)
if ((EUID == 0)); then export real_root=1; else isolate+=(--map-root-user); fi
if ! "${isolate[@]}" true; then
  echo "interop: SKIPPED, because this user may not make namespaces. Try as root." >&2
  exit 77
fi

need_build_tools
need_torch >/dev/null &
need_packages iproute2 procps openmpi-bin mpich slurmctld slurmd slurm-client munge
toolkit=$(need_venv interop --no-compile sagemaker-training==5.1.4)
build release hello seq2seq all_reduce_perf cluster_check
wait $!
torch=$(need_torch)
# Horovod brings PyTorch 2.1, whose store speaks the older protocol.
[[ $mode == quick ]] || extras=$(need_conda horovod 'horovod=0.28.1=cpu_mpi_mpich*' 'pytorch=2.1=cpu*' 'numpy<2' openssh)
if [[ $mode == full && sagemaker_submit =~ $pattern ]]; then sdk=$(need_venv sagemaker-sdk --no-compile sagemaker-train); fi

here=$PWD/tests/system/interop hello=$PWD/build/examples/hello seq2seq=$PWD/build/examples/seq2seq bench=$PWD/build/bench \
  torch=$torch toolkit=$toolkit extras=${extras:-} sdk=${sdk:-} \
  "${isolate[@]}" tests/system/interop/inside.sh "$mode" "$pattern"
