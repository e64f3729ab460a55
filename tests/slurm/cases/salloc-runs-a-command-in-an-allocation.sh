#!/bin/bash
# salloc runs its command once, here, with the job's variables; srun in it uses that job; the exit code is the command's.
. "$(dirname "$0")/../waiting.sh"
cat > inside.sh <<'END'
echo "$SLURM_JOB_ID" > id
echo "$SLURM_JOB_NAME: $SLURM_JOB_NUM_NODES nodes, $SLURM_JOB_NODELIST, $SLURM_NTASKS tasks, rank ${SLURM_PROCID-unset}"
squeue -h -j "$SLURM_JOB_ID" -o '%T %D %C'
srun -l printenv SLURMD_NODENAME | sort
[ "$(srun -N 1 -n 1 printenv SLURM_JOB_ID)" = "$SLURM_JOB_ID" ] && echo 'srun is in the same job'
exit 6
END
salloc -J session -N 2 -n 2 bash inside.sh; echo "exit 6: $?"
await gone "$(cat id)" && echo 'the job has left the queue'
echo 'input reaches the command' | salloc cat; echo "cat: $?"
id=$(salloc printenv SLURM_JOB_ID)
await gone "$id" && echo 'so has the last'
