#!/bin/bash
# sinfo -o describes the partition and its nodes, and follows them from idle to mixed and allocated.
. "$(dirname "$0")/../waiting.sh"
idle() { [ "$(sinfo -h -o %T)" = idle ]; }
await idle
sinfo | tr -s ' '
sinfo -o %P
sinfo -o '%R|%a|%l|%D|%N|%c|%m|%G|%T|%C'
sinfo -h -N -o '%N %P %c %m %t'
sinfo -h -p main -n n2 -o '%N %D'
a=$(sbatch --parsable -w n1 -c 4 -o /dev/null --wrap 'touch a; sleep 600')
b=$(sbatch --parsable -w n2 -c 1 -o /dev/null --wrap 'touch b; sleep 600')
id="$a $b"
await test -e a -a -e b
echo '-- with two jobs'
sinfo -h -N -o '%N %T %t %C'
sinfo -h -o '%P %C %F'
echo "mixed: $(sinfo -h -t mixed -o %N)"
