#!/usr/bin/env bash
# usage: slurm_cluster.sh COMMAND... | --check
# Runs a command in a scratch folder, beside a Slurm cluster of two pretend nodes. Call it as root in
# new network and PID namespaces, whose end also ends the daemons.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
hash slurmctld slurmd srun sinfo munged mungekey ip
[[ $1 != --check ]] || exit 0

home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
chmod 755 "$home"
cd "$home"

ip link set lo up
ip address add 127.0.0.2/8 dev lo # Slurm resolves no name on a host with 127.0.0.1 alone

export SLURM_CONF=$home/slurm.conf
echo CgroupPlugin=cgroup/v1 >cgroup.conf
cat >slurm.conf <<CONF
ClusterName=laggard
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$home/munge.socket
StateSaveLocation=$home
SlurmdSpoolDir=$home/%n
SlurmctldPidFile=$home/controller.pid
SlurmdPidFile=$home/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
ReturnToService=2
NodeName=node[1-2] NodeHostname=localhost NodeAddr=127.0.0.1 Port=[7001-7002] CPUs=4
PartitionName=all Nodes=ALL Default=YES State=UP
CONF

# Waits for up to a minute for a command to succeed.
await() {
  for _ in {1..300}; do
    "$@" && return
    sleep 0.2
  done
  echo "slurm_cluster.sh: gave up waiting for: $*" >&2
  tail ./*.log >&2
  return 1
}

nodes_are_idle() { [[ $(sinfo --noheader --states=idle --format=%D 2>/dev/null) == 2 ]]; }

mungekey --create --keyfile="$home/munge.key"
munged --foreground --force --key-file="$home/munge.key" --socket="$home/munge.socket" \
  --pid-file="$home/munge.pid" --seed-file="$home/munge.seed" &>munge.log &
await test -S munge.socket
slurmctld -D &>controller.log &
for node in node1 node2; do
  mkdir "$node"
  slurmd -D -N "$node" &>"$node.log" &
done
await nodes_are_idle

"$@"
