#!/usr/bin/env bash
# two_hosts.sh PROGRAM: large sums between two hosts whose TCP takes little data at a time. Both send at once, so a send
# that blocked would be a deadlock.
set -euo pipefail
link=$(dirname "$0")/../../../bench/link.sh
if ! "$link" unlimited true; then
  echo "Network namespaces cannot be made here."
  exit 77
fi
# shellcheck disable=SC2016 # The hosts' shell expands it.
exec "$link" unlimited sh -ec 'cd /proc/sys/net/ipv4; echo 4096 >tcp_notsent_lowat; echo 4096 8192 8192 >tcp_rmem; exec "$@"' \
  sh "$1" --sizes 8,90K,4M -n 2 -T 20
