# shellcheck shell=bash
# Two hosts, algo-1 and algo-2, joined by one cable and with no route out. Source this inside fresh network, mount and
# PID namespaces, with $scratch set: when that shell ends, so do the hosts and everything on them.

: "${scratch:?}"

# Writes a host's /etc/hosts in place, since it is a bind mount.
set_names() {
  printf '%s\n' '127.0.0.1 localhost' "${@:2}" >"$scratch/$1/hosts"
}

reset_names() {
  for name in algo-1 algo-2; do set_names "$name" '192.0.2.1 algo-1' '192.0.2.2 algo-2'; done
}

make_hosts() {
  local name
  mkdir -p "$scratch/ml" "$scratch"/algo-{1,2}/ml
  printf '%s: files\n' passwd group hosts services protocols >"$scratch/nsswitch.conf" # No name server is ever asked.
  mount --bind "$scratch/nsswitch.conf" /etc/nsswitch.conf
  reset_names
  for name in algo-1 algo-2; do
    unshare --net --uts --mount sleep infinity &
    echo $! >"$scratch/$name/pid"
    until [[ $(<"/proc/$!/comm") == sleep ]]; do sleep 0.01; done
    on "$name" hostname "$name"
    on "$name" mount --bind "$scratch/$name/hosts" /etc/hosts
    on "$name" mount --bind "$scratch/$name/ml" "$scratch/ml" # Stands for /opt/ml.
    on "$name" ip link set lo up
  done
  add_cable eth1 192.0.2
}

# Usage: add_cable INTERFACE NETWORK
add_cable() {
  local name
  ip link add "$1" netns "$(<"$scratch/algo-1/pid")" type veth peer name "$1" netns "$(<"$scratch/algo-2/pid")"
  for name in algo-1 algo-2; do
    on "$name" ip address add "$2.${name#algo-}/24" dev "$1"
    on "$name" ip link set "$1" up
  done
}

# Runs a command while the hosts also share ib0, which has addresses of both families.
with_second_network() {
  local name status=0
  add_cable ib0 203.0.113
  for name in algo-1 algo-2; do on "$name" ip address add "2001:db8::${name#algo-}/64" dev ib0 nodad || status=77; done
  ((status)) || "$@" || status=$?
  on algo-1 ip link delete ib0 && return "$status"
}

# Runs a command while algo-1 maps its own name to loopback, and has a default route on a cable that leads nowhere.
as_on_debian() {
  local status=0
  set_names algo-1 '127.0.1.1 algo-1' '192.0.2.2 algo-2'
  on algo-1 sh -ec 'ip link add office type veth peer name end; ip address add 198.51.100.1/24 dev office
    ip link set office up; ip route add default dev office' && "$@" || status=$?
  on algo-1 ip link delete office && return "$status"
}

# Runs `FUNCTION HOST NUMBER ARGUMENTS...` for both hosts at once, the main one last.
on_both() {
  "$1" algo-2 1 "${@:2}" &
  local other=$! status=0
  "$1" algo-1 0 "${@:2}" || status=$?
  wait "$other" && return "$status"
}
