#!/bin/sh
# Two teams share this machine 2:1, with real processes under a real fair-scheduler.xml.
set -eu
queues=$(cd "$(dirname "$0")" && pwd)/fair-scheduler.xml
folder=$(mktemp -d)
export TREADLE_CLUSTER="$folder/cluster"
trap 'treadle down --kill; wait; rm -rf "$folder"' EXIT
trap 'exit 130' INT TERM HUP
cd "$folder"

say() { printf '\n# %s\n' "$*"; }
show() { printf '$ %s\n' "$*"; eval "$*"; }

say "A cluster of six cores, under this file:"
cat "$queues"
mkfifo started
treadle up --queues "$queues" --vcores 6 --memory 6G >started 2>daemon.log &
read -r _ <started || { cat daemon.log; exit 1; }

task="sh -c 'sleep 2; echo task \$TREADLE_TASK_INDEX is done'"
say "Analytics is alone at first, and gets the whole machine."
show "treadle submit --queue analytics --name reports --count 30 -- $task"
show treadle queues

say "Research arrives. As tasks end, their cores go to it, until the teams stand at 2:1."
show "treadle submit --queue research --name trials --count 12 -- $task"
until treadle queues research | grep -q '^allocated.* in [2-6] containers'; do sleep 0.2; done
show treadle queues

say "So analytics gets on twice as fast."
sleep 6
show treadle jobs

say "Both finish."
show treadle wait 1 2
show treadle jobs --all
show treadle logs 2 --task 11
