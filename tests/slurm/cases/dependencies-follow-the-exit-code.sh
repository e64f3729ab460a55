#!/bin/bash
# afterok, afternotok and afterany wait for their parents; a job whose condition can never hold stays pending.
. "$(dirname "$0")/../waiting.sh"
good=$(sbatch --parsable -H -o /dev/null --wrap 'exit 0')
bad=$(sbatch --parsable -H -o /dev/null --wrap 'exit 1')
id="$good $bad"
declare -A child
add() { child[$1]=$(sbatch --parsable -o /dev/null --dependency="$2" --wrap "touch ran.$1"); id+=" ${child[$1]}"; }
add ok-good "afterok:$good"
add ok-bad "afterok:$bad"
add notok-good "afternotok:$good"
add notok-bad "afternotok:$bad"
add any-both "afterany:$good:$bad"
add ok-both "afterok:$good:$bad"
add ok-and-notok "afterok:$good,afternotok:$bad"
add ok-either "afterok:$bad?afterok:$good"
sleep 2
echo "before the parents: $(ls | wc -l) ran, $(squeue -h -j "${child[ok-good]}" -o '%T %r')"
scontrol release "$good"
scontrol release "$bad"
for name in ok-good notok-bad any-both ok-and-notok ok-either; do await gone "${child[$name]}"; done
sleep 2
for name in ok-good ok-bad notok-good notok-bad any-both ok-both ok-and-notok ok-either; do
    if [ -e "ran.$name" ]; then echo "$name: ran"; else echo "$name: $(squeue -h -j "${child[$name]}" -o '%T %r')"; fi
done
