#!/bin/bash
# Ranges, steps and lists choose an array's indices, and each task has the SLURM_ARRAY_* variables and an id of its own.
. "$(dirname "$0")/../waiting.sh"
cat > job.sh <<'END'
#!/bin/bash
echo "index=$SLURM_ARRAY_TASK_ID min=$SLURM_ARRAY_TASK_MIN max=$SLURM_ARRAY_TASK_MAX count=$SLURM_ARRAY_TASK_COUNT${1:+ step=$SLURM_ARRAY_TASK_STEP}"
echo "$SLURM_ARRAY_JOB_ID" >> "$SLURM_JOB_NAME.array"
echo "$SLURM_JOB_ID" >> "$SLURM_JOB_NAME.own"
END
a=$(sbatch --parsable -J range --array=0-2 -o %x-%a.out job.sh step)
b=$(sbatch --parsable -J step --array=1-7:3 -o %x-%a.out job.sh step)
c=$(sbatch --parsable -J list --array=2,5-6,9 -o %x-%a.out job.sh)
d=$(sbatch --parsable -o plain.out --wrap 'echo "no array: index ${SLURM_ARRAY_TASK_ID-unset}"')
id="$a $b $c $d"
await gone "${id// /,}"
for name in range step list; do echo "-- $name"; cat $name-*.out; done
cat plain.out
[ "$(sort -u range.array)" = "$a" ] && echo 'SLURM_ARRAY_JOB_ID is the id that sbatch gave'
echo "different values of SLURM_JOB_ID: $(sort -u range.own | wc -l)"
