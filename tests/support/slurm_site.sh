#!/usr/bin/env bash
# usage: slurm_cluster.sh slurm_site.sh SOURCE_FOLDER BUILD_FOLDER OUTPUT_FOLDER
# Sets Laggard up as docs/slurm.md says, runs jobs of two users, and prints what a test needs to
# know, as lines of "NAME VALUE". The recordings of one job are left in the output folder.
set -euo pipefail
here=$PWD
token=ingest-0123456789abcdef
url=http://127.0.0.1:7433 # in the cluster's own network

# The users may be unable to read the build or its toolchain.
mkdir bin lib toy
cp "$2/bin/laggard" bin
cp "$2/lib/libnccl-profiler-laggard.so" lib
cp "$2/tests/toy_rank" toy
ldd bin/laggard toy/toy_rank | awk '$3 ~ /^\// && $3 !~ /^\/(usr\/)?lib/ { print $3 }' |
  sort -u | xargs -r cp -t toy
sed "s|^lib=.*|lib=$here/lib|" "$1/deploy/slurm/task_prolog.sh" >shipped_prolog
# The nodes share this host, so each has a site folder and a node folder of its own.
cat >task_prolog <<SH
#!/bin/sh
echo "export LAGGARD_SITE_DIR=$here/site-\$SLURMD_NODENAME"
echo "export LAGGARD_NODE_DIR=$here/work/\$SLURMD_NODENAME"
exec $here/shipped_prolog
SH
cat >rank <<SH
#!/bin/sh
meeting=$here/work/\$SLURM_JOB_ID.\$SLURM_STEP_ID.\${SLURM_RESTART_COUNT:-0}
mkdir -p "\$meeting"
until [ -z "\$2" ] || [ -e "$here/\$2" ]; do sleep 0.05; done
# A process may claim to be anyone.
USER=root LD_LIBRARY_PATH=$here/toy:\$LD_LIBRARY_PATH exec $here/toy/toy_rank "\$meeting" "\$SLURM_PROCID" "\$1"
SH
chmod 755 shipped_prolog rank
mkdir -m 1777 work

printf 'partition=all record=on stacks=off\nname=late stacks=on\n' >rules
(umask 077 && printf 'ingest %s\nread read-0123456789abcdef\n' $token >tokens &&
  echo $token >agent.token)
"$2/bin/laggard" serve --dir server --rules rules --tokens tokens &>server.log &
get() { curl -sf -H "Authorization: Bearer read-0123456789abcdef" "$url/api/v1/$1" | tr -d '\n'; }
await get status >/dev/null
for node in node1 node2 node3; do
  LAGGARD_SITE_DIR=$here/site-$node "$2/bin/laggard" agent --server $url --token-file agent.token \
    --spool "spool-$node" &>"agent-$node.log" &
done
for node in node1 node2 node3; do await grep -qs partition=all "site-$node/control"; done

as() { setpriv --reuid="$1" --regid="$(id -g "$1")" --clear-groups env -C work "${@:2}"; }
submit() { as "$1" sbatch --parsable -N3 -n4 "${@:2}"; }
step="srun -m cyclic $here/rank"
has_jobs() { [[ $(squeue --noheader "${@:2}" | wc -l) == "$1" ]]; }

late=$(submit nobody -J late --wrap "$step late start")
healthy=$(submit daemon -J healthy --wrap "$step none start")
await has_jobs 2 --states=running
touch start
unwanted=$(submit nobody -p other --wrap "$step none && touch unwanted-ran")
steps=$(submit nobody --wrap "$step none; $step none")
array=$(submit daemon --array=4-5 --wrap "$step none")
requeued=$(submit nobody --requeue --wrap \
  "$step none; [ -n \"\$SLURM_RESTART_COUNT\" ] || { touch first-ran; sleep 100; }")
own=$(LD_LIBRARY_PATH=$here/toy LAGGARD_SERVER=$url LAGGARD_TOKEN=$token \
  LAGGARD_STACKS=0 submit nobody -p other -J own --wrap "srun $here/bin/laggard run -- $here/rank none")
await test -e work/unwanted-ran
echo "spooled $(find spool-node3 -path '*/labels/*' -printf '%u:%f\n' | sort | xargs)"
echo "agents $(ps -o user= -p "$(pgrep -d, -f -- 'spool-node3')" | sort | xargs)"
await test -e work/first-ran
scontrol requeue "$requeued"
await has_jobs 1 --states=pending --jobs="$requeued"
sleep 1 # Slurm refuses a start in the second of the requeue
scontrol update JobId="$requeued" StartTime=now

# A user's links lead to a recording that only root may read.
mkdir -m 700 private
for rank in 0 1 2 3; do
  LAGGARD_ENABLE=1 LAGGARD_DIR=private LAGGARD_JOB_ID=private LAGGARD_AGENT=0 \
    NCCL_PROFILER_PLUGIN=lib/libnccl-profiler-laggard.so toy/toy_rank private $rank none &
done
wait $!
users_jobs=$here/spool-node3/$(id -u nobody)/jobs
as nobody ln -s "$here/private" "$users_jobs/link"
as nobody ln -s "$here/private" "$here/spool-node3/0"
as nobody ln -s "$here"/private/*.laggard "$users_jobs"
users_agent=$(pgrep -u nobody -f -- spool-node3)
echo "agent_is_private $(as nobody cat "/proc/$users_agent/environ" &>/dev/null && echo no || echo yes)"

await has_jobs 0

is_all_shipped() { [[ -z $(find spool-* -type f -name '*.laggard') ]]; }
has_all_ended() { [[ $(get 'jobs?state=ended' | grep -o '"ended"' | wc -l) == 9 ]]; }
await is_all_shipped
await has_all_ended

for selection in "late $late" "healthy $healthy" "unwanted $unwanted" "steps $steps" \
  "second_step $steps.1" "array $array" "task ${array}_4" "requeued $requeued" \
  "own $own" "private private"; do
  echo "${selection% *}.number ${selection#* }"
  echo "${selection% *}.jobs $(get "jobs?job=${selection#* }")"
done
echo "late.report $(get "jobs/$late/report")"
echo "healthy.report $(get "jobs/$healthy/report")"
echo "private.files $(find private -name '*.laggard' | wc -l)"
echo "not_the_users $(find spool-* -mindepth 1 -user root -printf '%p ')"
echo "leaks $(grep -rls $token ./*.log spool-* site-* server work | xargs)"
cp work/laggard-recordings/*/*.laggard "$3"
tail agent-*.log server.log >&2
