# shellcheck shell=bash
# Each case starts the command that it is given under one launcher. `cases` has its name, the ranks that must result,
# and what --quick runs under it: all (both programs), one of them, or none.

: "${scratch:?}" "${here:?}" "${torch:?}" "${toolkit:?}" "${hello:?}"

# shellcheck disable=SC2034
cases=(
  "by_hand_two_hosts 4 hello"
  "by_hand_after_a_dead_interface 4 hello"
  "nnodes_two_hosts 4 hello"
  "data_on_a_second_network 4 hello"
  "name_with_only_ipv6 4 hello"
  "name_on_loopback_and_default_route_elsewhere 4 hello"
  "name_unknown_to_the_main_host 4 hello"
  "by_hand_after_running_out_of_ports 4 hello"
  "torchrun_static 2 all"
  "torchrun_standalone 2 hello"
  "torchrun_restart 2 hello"
  "torchrun_two_hosts 4 hello"
  "torchrun_name_on_loopback 4 none"
  "torchrun_uneven_rendezvous 3 none"
  "torchrun_2_1 2 none"
  "torch_distributed_launch 2 none"
  "accelerate_launch 2 training"
  "accelerate_launch_on_cpu 1 none"
  "accelerate_config_two_hosts 4 hello"
  "open_mpi 2 all"
  "open_mpi_two_hosts_interleaved 4 hello"
  "mpich 2 all"
  "mpich_two_hosts 4 all"
  "horovod_gloo_replayed 4 none"
  "horovod_mpi 2 none"
  "sagemaker_bare_two_hosts_late_names 4 all"
  "sagemaker_bare_uneven 4 all"
  "sagemaker_toolkit_two_hosts 4 all"
  "srun 2 all"
  "srun_two_hosts_uneven 3 hello"
  "srun_rank_0_on_the_second_node 3 hello"
  "sbatch_without_srun 2 hello"
  "srun_around_torchrun 4 none"
  "sbatch_around_open_mpi 4 none"
  "sagemaker_toolkit_mpi_two_hosts 4 none" # Last, because it leaves the hosts changed.
)

# The cases that the benchmarks run under, each with its number of tasks.
# shellcheck disable=SC2034
benchmarks=(
  "torchrun_standalone 2 full"
  "torchrun_two_hosts 4 full"
  "torchrun_name_on_loopback 4 full"
  "open_mpi 2 full"
  "open_mpi_two_hosts 4 quick"
  "mpich 2 full"
  "mpich_two_hosts 4 quick"
  "srun 2 full"
  "srun_two_hosts_uneven 3 quick"
  "sbatch_around_open_mpi 4 full"
)

# The ways to stop a job that docs/launching.md gives. Each row has a case, whether --quick runs it, and the command.
# shellcheck disable=SC2034
stops=(
  "plain full signal_launcher TERM"
  "nnodes_two_hosts quick signal_launcher TERM"
  "torchrun_static quick signal_launcher TERM"
  "torchrun_standalone full signal_launcher KILL"
  "torchrun_static full signal_launcher USR1"
  "torchrun_two_hosts full signal_launcher TERM"
  "accelerate_launch full signal_launcher TERM"
  "accelerate_launch_on_cpu full signal_launcher TERM"
  "open_mpi quick signal_launcher USR1"
  "open_mpi_two_hosts full signal_launcher USR1"
  "mpich quick signal_launcher TERM"
  "mpich_two_hosts full signal_launcher TERM"
  "horovod_mpi full signal_one_rank USR1"
  "sagemaker_bare_uneven quick signal_first_process TERM"
  "srun_two_hosts_uneven quick cancel"
  "srun full signal_launcher USR1"
  "srun_around_torchrun full cancel"
  "sbatch_around_srun full cancel"
  "sbatch_without_srun quick cancel"
  "sbatch_around_open_mpi full cancel --batch --signal=USR1"
)

# Only the processes of the case in hand are in sight. `on` runs each host's command under `timeout`.
launcher_pid() { pgrep --parent "$(pgrep --oldest --exact timeout)"; }
signal_launcher() { kill "-$1" "$(launcher_pid)"; }
signal_first_process() { kill "-$1" "$(pgrep --parent "$(launcher_pid)")"; }
signal_one_rank() { kill "-$1" "$(pgrep --newest --exact seq2seq)"; }
cancel() { slurm scancel --user=root "$@"; }

plain() { on algo-1 env ACCEL_NPROC=2 "$@"; }

two_ranks_by_hand() {
  local place=(on "$1" env WORLD_SIZE=4 MASTER_ADDR=algo-1 MASTER_PORT=29500)
  "${place[@]}" RANK=$((2 * $2 + 1)) "${@:3}" &
  "${place[@]}" RANK=$((2 * $2)) "${@:3}" && wait $!
}
by_hand_two_hosts() { on_both two_ranks_by_hand "$@"; }

# The ranks join, but Gloo is sent to an address that has no route, or to one that swallows everything. Neither may hang.
with_dead_end() {
  on "$1" ip link add dead type veth peer name end && on "$1" ip address add "198.51.100.$(($2 + 1))/$3" dev dead &&
    on "$1" ip link set dead up && on "$1" ip link set end up || return
  on "$1" ip neighbour add "198.51.100.$((2 - $2))" lladdr 02:00:00:00:00:01 dev dead
  local log status=0
  log=$(on "$1" env ACCEL_INTERFACE=dead ACCEL_TIMEOUT=8 RANK="$2" WORLD_SIZE=2 MASTER_ADDR=192.0.2.1 "$hello" 2>&1) ||
    status=$?
  on "$1" ip link delete dead
  echo "$log"
  ((status == 1 || status == 69)) && [[ $log == *"connections between hosts"* || $log == *"must reach each other"* ]]
}
by_hand_after_a_dead_interface() {
  on_both with_dead_end 32 && on_both with_dead_end 24 && by_hand_two_hosts "$@"
}

# Rank 1 has one port to dial from, and a second process has taken it.
by_hand_after_running_out_of_ports() {
  local range=/proc/sys/net/ipv4/ip_local_port_range usual log
  usual=$(on algo-2 cat $range)
  echo 40000 40000 | on algo-2 tee $range >/dev/null
  log=$(on algo-2 "$torch/bin/python" -c '
import socket, subprocess, sys
with socket.create_server(("", 40000)):
    subprocess.run(sys.argv[1:])' env ACCEL_TIMEOUT=10 RANK=1 WORLD_SIZE=2 MASTER_ADDR=algo-1 "$hello" 2>&1)
  echo "$usual" | on algo-2 tee $range >/dev/null
  echo "$log"
  [[ $log == *ip_local_port_range* ]] && by_hand_two_hosts "$@"
}

one_of_two_nodes() { on "$1" env NNODES=2 NODE_RANK="$2" MASTER_ADDR=algo-1 ACCEL_NPROC=2 "${@:3}"; }
nnodes_two_hosts() { on_both one_of_two_nodes "$@"; }

# Names and networks

data_on_a_second_network() { with_second_network by_hand_two_hosts env ACCEL_INTERFACE=ib0 "$@"; }

name_with_only_ipv6() {
  for name in algo-1 algo-2; do set_names "$name" '2001:db8::1 algo-1'; done
  with_second_network by_hand_two_hosts env ACCEL_INTERFACE=ib0 "$@"
}

name_on_loopback_and_default_route_elsewhere() { as_on_debian by_hand_two_hosts "$@"; }

name_unknown_to_the_main_host() {
  set_names algo-1
  with_second_network nnodes_two_hosts env ACCEL_INTERFACE=ib0 "$@"
}

# PyTorch

torchrun=("$torch/bin/torchrun" --no-python)
torchrun_static() { on algo-1 "${torchrun[@]}" --nproc-per-node 2 --master-port 29500 "$@"; }
torchrun_standalone() { on algo-1 "${torchrun[@]}" --nproc-per-node 2 --standalone "$@"; }
torchrun_2_1() { on algo-1 "${extras:?}/bin/torchrun" --no-python --nproc-per-node 2 --master-port 29500 "$@"; }

# The first attempt leaves its address in the agent's store and fails. In the second, rank 1 reads that address first.
torchrun_restart() {
  # shellcheck disable=SC2016
  on algo-1 "${torchrun[@]}" --nproc-per-node 2 --master-port 29500 --max-restarts 1 sh -c '
    if [ "$TORCHELASTIC_RESTART_COUNT" = 0 ]; then "$0" >/dev/null; exit 1; fi
    if [ "$RANK" = 0 ]; then sleep 1; fi
    exec "$@"' "${hello:?}" "$@"
}

torchrun_with_restart() { torchrun_static --max-restarts 1 "$@"; }

static_agent() { on "$1" "${torchrun[@]}" --nnodes 2 --node-rank "$2" --nproc-per-node 2 --master-addr algo-1 "${@:3}"; }
torchrun_two_hosts() { on_both static_agent "$@"; }
torchrun_name_on_loopback() { as_on_debian torchrun_two_hosts "$@"; }

c10d=(--nnodes 2 --rdzv-backend c10d --rdzv-endpoint algo-1 --rdzv-id job)
uneven_agent() { on "$1" "${torchrun[@]}" "${c10d[@]}" --nproc-per-node $(($2 + 1)) "${@:3}"; }
torchrun_uneven_rendezvous() { on_both uneven_agent "$@"; }

# It gives --local-rank to Python scripts only.
torch_distributed_launch() {
  printf 'import os, sys\nos.execv(sys.argv[2], [*sys.argv[2:], sys.argv[1]])\n' >"$scratch/wrapper.py"
  on algo-1 "$torch/bin/python" -m torch.distributed.launch --nproc-per-node 2 "$scratch/wrapper.py" "$@"
}

# Accelerate

accelerate_launch() {
  on algo-1 "$torch/bin/accelerate" launch --multi_gpu --num_processes 2 --mixed_precision bf16 --no_python "$@" &&
    { [[ $1 == "$hello" ]] || grep -q 'Training in bf16' "$scratch/out"; }
}
accelerate_launch_on_cpu() { on algo-1 "$torch/bin/accelerate" launch --cpu --num_processes 1 --no_python "$@"; }

# The files are written by accelerate itself.
machine_with_config() { on "$1" env ACCEL_CONFIG="$scratch/machine$2.yaml" "${@:3}"; }
accelerate_config_two_hosts() {
  on algo-1 "$torch/bin/python" -c '
import sys
from accelerate.commands.config.config_args import ClusterConfig
for rank in range(2):
    ClusterConfig("LOCAL_MACHINE", "MULTI_CPU", "no", True, False, num_processes=4, num_machines=2, machine_rank=rank,
                  main_process_ip="algo-1", main_process_port=29501).to_yaml_file(f"{sys.argv[1]}/machine{rank}.yaml")
' "$scratch" && on_both machine_with_config "$@"
}

# MPI and Horovod

open_mpirun=(mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none)
open_mpi() { on algo-1 "${open_mpirun[@]}" -np 2 "$@"; }
open_mpirun_on_both=(on algo-1 "${open_mpirun[@]}" -np 4 --host "algo-1:2,algo-2:2" --map-by node)
open_mpi_two_hosts() { "${open_mpirun_on_both[@]}" -x MASTER_ADDR=algo-1 "$@"; }
open_mpi_two_hosts_interleaved() {
  local refusal
  refusal=$("${open_mpirun_on_both[@]}" "$@" 2>&1) && return 1
  [[ $refusal == *"-x MASTER_ADDR="* ]] && open_mpi_two_hosts "$@"
}

mpich() { on algo-1 mpirun.mpich -np 2 "$@"; }
mpich_two_hosts() { on algo-1 mpirun.mpich -launcher-exec "$here/bin/ssh" -hosts algo-2:2,algo-1:2 -np 4 "$@"; }

horovod_mpi() { on algo-1 env PATH="${extras:?}/bin:$PATH" horovodrun --disable-cache --mpi -np 2 "$@"; }
horovod_gloo_replayed() { on algo-1 "${extras:?}/bin/python" "$here/horovod_replay.py" "$@"; }

# SageMaker

# Lays out /opt/ml on a host. The program is the entry point, and its `--key value` arguments are hyperparameters.
# Usage: prepare_container HOST MORE_JSON_MEMBERS PROGRAM ARGUMENTS...
prepare_container() {
  local host=$1 base=$scratch/$1/ml members=$2
  rm -rf "${base:?}"/*
  mkdir -p "$base"/{input/config,code,model,output/data}
  cp "$3" "$base/code/program"
  for ((i = 4; i < $#; i += 2)); do members+=", \"${*:i:1}\": \"${*:i+1:1}\""; done
  echo "{\"sagemaker_program\": \"program\"${members//\"--/\"}}" >"$base/input/config/hyperparameters.json"
  echo '{}' >"$base/input/config/inputdataconfig.json"
  echo "{\"current_host\": \"$host\", \"hosts\": [\"algo-1\", \"algo-2\"], \"network_interface_name\": \"eth1\"}" \
    >"$base/input/config/resourceconfig.json"
}

container=(env SAGEMAKER_BASE_DIR="$scratch/ml" TRAINING_JOB_NAME=interop AWS_EC2_METADATA_DISABLED=true)

# As `docker run IMAGE train` does: the program is the first process.
bare_container() {
  prepare_container "$1" "" "${@:5}"
  on "$1" "${container[@]}" ACCEL_NPROC=$(($2 == 0 ? $3 : $4)) unshare --pid --mount-proc --kill-child "$5" train
}
sagemaker_bare_uneven() { on_both bare_container 1 3 "$@"; }

# The main host's own name points at loopback, and the other host learns it only after two seconds.
sagemaker_bare_two_hosts_late_names() {
  set_names algo-1 '127.0.1.1 algo-1'
  set_names algo-2
  (sleep 2 && set_names algo-2 '192.0.2.1 algo-1') &
  on_both bare_container 2 2 "$@"
}

toolkit_container() {
  prepare_container "$1" "$3" "${@:4}"
  on "$1" "${container[@]}" ACCEL_NPROC=2 "$toolkit/bin/train"
}
sagemaker_toolkit_two_hosts() { on_both toolkit_container "" "$@"; }

# The mpi option starts /usr/sbin/sshd on every host, logs in to each, appends to /etc/environment, and preloads a
# gethostname that reads /opt/ml whatever SAGEMAKER_BASE_DIR says.
offer_sshd() {
  local ssh=$scratch/.ssh name folder key
  [[ ! -e $ssh ]] || return 0
  mkdir -p "$ssh"/{usr/sbin,var/empty,opt/ml}
  for key in host id_ed25519; do "${extras:?}/bin/ssh-keygen" -q -t ed25519 -N '' -f "$ssh/$key"; done
  printf '%s\n' "HostKey $ssh/host" "AuthorizedKeysFile $ssh/id_ed25519.pub" 'StrictModes no' 'PidFile none' >"$ssh/config"
  printf '#!/bin/sh\nexec %q -f %q "$@"\n' "$extras/bin/sshd" "$ssh/config" >"$ssh/usr/sbin/sshd"
  chmod +x "$ssh/usr/sbin/sshd"
  printf '%s\n' "root:*:0:0::$scratch:/bin/sh" 'sshd:*:65534:65534::/:/bin/false' | cat - /etc/passwd >"$ssh/passwd"
  touch "$ssh/environment"
  for name in algo-1 algo-2; do
    for folder in /usr/sbin /var /opt; do
      on "$name" mount -t overlay overlay -o "lowerdir=$ssh$folder:$folder" "$folder" || return
    done
    on "$name" mount --bind "$ssh/passwd" /etc/passwd && on "$name" mount --bind "$ssh/environment" /etc/environment ||
      return
  done
}

mpi_container() {
  local mpi=', "sagemaker_mpi_enabled": "true", "sagemaker_mpi_num_of_processes_per_host": "2"' status=0
  on "$1" mount --bind "$scratch/ml" /opt/ml || return
  toolkit_container "$1" "$2" "$mpi" "${@:3}" || status=$?
  on "$1" umount --lazy /opt/ml && return "$status"
}

# A worker looks for MPI's daemon once a second, and would wait 20 minutes for a job that had come and gone.
sagemaker_toolkit_mpi_two_hosts() {
  [[ -n ${real_root:-} ]] || return 77
  printf '#!/bin/sh\nsleep 3\nexec %q "$@"\n' "$1" >"$scratch/slow"
  offer_sshd && on_both mpi_container "$scratch/slow" "${@:2}"
}

# Slurm

# A cluster of the two hosts, with a key of its own. Without real root it cannot start tasks, and the case is skipped.
slurm() {
  [[ -n ${real_root:-} ]] || return 77
  export SLURM_CONF=$scratch/slurm.conf
  if [[ ! -e $SLURM_CONF ]]; then
    sed "s|@scratch@|$scratch|" "$here/slurm.conf" >"$SLURM_CONF"
    mkdir -p /run/munge "$scratch/slurm"
    (umask 077 && head -c 128 /dev/urandom >/run/munge/key)
    munged --force --key-file /run/munge/key --seed-file /run/munge/seed --log-file /run/munge/log
    limit=0 on algo-1 slurmctld
    for name in algo-1 algo-2; do limit=0 on "$name" slurmd; done
  fi
  on algo-1 "$@"
}

batch() {
  slurm sbatch --wait --output "$scratch/batch.log" "$1" "$2" --wrap "exec $(printf '%q ' "${@:3}")" &&
    cat "$scratch/batch.log"
}

srun() { slurm srun --nodes 1 --ntasks 2 "$@"; }
srun_two_hosts_uneven() { slurm srun --nodes 2 --ntasks 3 "$@"; }
srun_twice() { srun_two_hosts_uneven "$@" || srun_two_hosts_uneven "$@"; }
sbatch_around_srun() { batch --nodes=2 --ntasks=4 sh -c 'srun "$@"; exit' script "$@"; }

# A heterogeneous step numbers its ranks by component, and lists its nodes by name.
srun_rank_0_on_the_second_node() {
  local job=(slurm srun --ntasks 2 --nodelist algo-2 "$@" : --ntasks 1 --nodelist algo-1 "$@") refusal
  [[ -n ${real_root:-} ]] || return 77
  slurm true
  refusal=$(ACCEL_TIMEOUT=10 "${job[@]}" 2>&1) && return 1
  [[ $refusal == *"Set MASTER_ADDR=algo-2"* && $refusal != *ACCEL_TIMEOUT* ]] && MASTER_ADDR=algo-2 "${job[@]}"
}
sbatch_without_srun() { batch --nodes=1 --ntasks=4 env ACCEL_NPROC=2 "$@"; }
srun_around_torchrun() { slurm srun --nodes 2 --ntasks 2 "${torchrun[@]}" "${c10d[@]}" --nproc-per-node 2 "$@"; }
sbatch_around_open_mpi() { batch --nodes=2 --ntasks-per-node=2 "${open_mpirun[@]}" "$@"; }
