#!/bin/bash
# A job submitted with --hold, or held while pending, does not start until scontrol release.
. "$(dirname "$0")/../waiting.sh"
field() { local word; for word in $(scontrol show job "$1"); do [[ $word == "$2"=* ]] && echo "${word#*=}"; done; }
a=$(sbatch --parsable --hold -o /dev/null --wrap 'touch ran.a')
b=$(sbatch --parsable -d "afterok:$a" -o /dev/null --wrap 'touch ran.b')
id="$a $b"
scontrol hold "$b"; echo "hold: $?"
sleep 2
echo "squeue: $(squeue -h -j "$a" -o '%T %t %r %R')"
echo "scontrol: $(field "$a" JobState) $(field "$a" Reason)"
echo "ran: $(ls | wc -l)"
scontrol release "$a"; echo "release: $?"
await gone "$a"
sleep 2
echo ran.* "and the other is $(squeue -h -j "$b" -o %T)"
scontrol release "$b"; echo "release: $?"
await gone "$b"
echo ran.*
