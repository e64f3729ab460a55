#!/bin/bash
# Outside an allocation srun gets one, passes on input, variables, both streams and the exit code, and gives it back.
. "$(dirname "$0")/../waiting.sh"
srun printf '[%s]\n' 'two words' '$HOME' -n
srun bash -c 'echo out; echo err >&2' 2> err
while read -r line; do [ "$line" = err ] && echo 'err came on standard error'; done < err
printf 'b\na\n' | srun sort
echo 'to all' | srun -n 2 -l cat | sort
COLOUR=green srun printenv COLOUR SLURM_JOB_NAME
srun -N 2 printenv SLURMD_NODENAME | sort
srun -c 2 -J mine printenv SLURM_CPUS_PER_TASK SLURM_JOB_NAME
srun bash -c 'exit 42'; echo "exit 42: $?"
srun bash -c 'kill -KILL $$'; echo "killed: $?"
srun ./missing || echo 'a missing program: failed'
id=$(srun printenv SLURM_JOB_ID)
await gone "$id" && echo 'the job has left the queue'
