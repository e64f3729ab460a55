#!/bin/bash
# --array=0-4%2 runs two tasks at a time; squeue folds the waiting ones into a row, and -r unfolds them.
. "$(dirname "$0")/../waiting.sh"
id=$(sbatch --parsable --array=0-4%2 -o /dev/null --wrap 'touch started.$SLURM_ARRAY_TASK_ID; until [ -e go ]; do sleep 0.1; done')
await test -e started.0 -a -e started.1
sleep 2
echo started.*
rows=$(squeue -h -j "$id" -o 'job %i %T')
echo "${rows//job $id/ID}" | LC_ALL=C sort
echo "reason: $(squeue -h -j "$id" -t PD -o %r)"
squeue -h -r -j "$id" -o '%K %t' | sort -n
touch go
await gone "$id"
echo started.*
