#!/bin/bash
# With aftercorr each task waits for the task of the same index to succeed; afterany waits for the whole array.
. "$(dirname "$0")/../waiting.sh"
first=$(sbatch --parsable -a 0-2 -o /dev/null \
    --wrap 'case $SLURM_ARRAY_TASK_ID in 1) exit 1;; 2) until [ -e go ]; do sleep 0.1; done;; esac')
second=$(sbatch --parsable -a 0-2 -o /dev/null -d "aftercorr:$first" --wrap 'touch ran.$SLURM_ARRAY_TASK_ID')
whole=$(sbatch --parsable -o /dev/null -d "afterany:$first" --wrap 'touch ran.whole')
id="$first $second $whole"
await test -e ran.0
sleep 2
echo 'while task 2 runs:' ran.*
touch go
await test -e ran.2 -a -e ran.whole
await gone "${second}_2"
echo 'after it:' ran.*
echo "left: $(squeue -h -r -j "$second" -t PD -o '%K %T')"
