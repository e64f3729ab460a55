#!/bin/bash
# squeue prints the fields asked for, padded and cut to width, and filters by id, name, state, user and partition.
. "$(dirname "$0")/../waiting.sh"
a=$(sbatch --parsable -J alpha -N 2 -t 10 --comment=note -o /dev/null --wrap 'touch ready; sleep 600')
b=$(sbatch --parsable -J beta-long-name -H -c 2 -t 2:00:00 --mem=1G --wrap true)
id="$a $b"
await test -e ready
squeue -j "$a" | head -n 1
squeue -j "$a" -o '%j|%T|%t|%P|%D|%C|%l|%N|%R|%k'
squeue -h -j "$b" -o '%j|%T|%t|%P|%D|%C|%l|%m|%M|%N|%R'
squeue -h -j "$a,$b" -S j -o '[%8j] [%.8j] [%.3t]'
squeue -h -j "$a" -O 'Name:8,State:10,NumNodes:3' | tr ' ' .
[ "$(squeue --noheader --format='%i %A %u' --job "$a")" = "$a $a $(id -un)" ] && echo '%i %A %u: ID ID USER'
names() { echo "$1: $(squeue -h -o %j "${@:2}" | sort | paste -s -d ' ')"; }
names name --name=alpha
names running -j "$a,$b" -t RUNNING
names pending -j "$a,$b" --states=pd
names both -j "$a,$b" -t R,PD
names user -n alpha,beta-long-name -u "$(id -un)"
names me -n alpha,beta-long-name --me
names partition -n alpha,beta-long-name -p main
squeue -h -n no-such-name; echo "no match: $?"
scancel --name=beta-long-name
await gone "$b"
names 'after a cancel' -j "$a,$b"
echo "with -t all: $(squeue -h -t all -j "$b" -o '%T %t')"
