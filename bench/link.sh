#!/usr/bin/env bash
# link.sh [--mpirun] RATE COMMAND...: runs COMMAND as ranks 0 and 1 on two hosts, joined by a link of RATE each way, such
# as 1gbit or `unlimited`. The hosts are network namespaces with no route out, and end with this script.
# With --mpirun, COMMAND is Open MPI 5's mpirun. It runs on the first host, and each host has a core of its own.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

on() { nsenter --target "${hosts[$1]}" --net --uts "${@:2}"; }
core() { python3 -c "import os; print(sorted(os.sched_getaffinity(1))[$1])"; }

if [[ ${1:-} == 192.0.2.2 && -n ${ACCEL_LINK_HOSTS:-} ]]; then # mpirun calls this script in place of ssh.
  read -ra hosts <<<"$ACCEL_LINK_HOSTS"
  on 1 taskset --cpu-list "$(core 1)" sh -c "${*:2}"
  exit
fi
if (($# < 2)); then
  echo "usage: link.sh [--mpirun] RATE COMMAND..." >&2
  exit 2
fi
if (($$ != 1)) || [[ -z ${ACCEL_LINK_INSIDE:-} ]]; then
  ACCEL_LINK_INSIDE=1 exec unshare --map-root-user --net --pid --mount-proc --kill-child "$0" "$@"
fi
mpirun=false
[[ $1 != --mpirun ]] || { mpirun=true && shift; }
rate=$1
shift

hosts=()
for rank in 0 1; do
  unshare --net --uts sleep infinity &
  hosts+=($!)
  until [[ $(<"/proc/$!/comm") == sleep ]]; do sleep 0.01; done
done

ip link add wire netns "${hosts[0]}" type veth peer name wire netns "${hosts[1]}"
for rank in 0 1; do
  on $rank hostname "host-$rank"
  on $rank ip address add "192.0.2.$((rank + 1))/24" dev wire
  on $rank ip link set lo up
  on $rank ip link set wire up
  [[ $rate == unlimited ]] || on $rank tc qdisc add dev wire root tbf rate "$rate" burst 128kb latency 20ms
done

if $mpirun; then
  ACCEL_LINK_HOSTS=${hosts[*]} on 0 taskset --cpu-list "$(core 0)" "$1" --host 192.0.2.1,192.0.2.2 --bind-to none \
    --prtemca plm_ssh_agent "$(realpath "$0")" "${@:2}"
  exit
fi
export ACCEL_BACKEND=gloo ACCEL_INTERFACE=wire MASTER_ADDR=192.0.2.1 MASTER_PORT=29500 WORLD_SIZE=2 LOCAL_RANK=0
on 1 env RANK=1 "$@" &
on 0 env RANK=0 "$@"
wait $!
