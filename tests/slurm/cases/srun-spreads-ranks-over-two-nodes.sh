#!/bin/bash
# In a job, srun starts a task per rank over the nodes, -l labels the lines, and the highest exit code is srun's.
. "$(dirname "$0")/../waiting.sh"
cat > job.sh <<'END'
#!/bin/bash
#SBATCH -N 2 --ntasks-per-node=2 -o out -e err
echo '-- the whole allocation'
srun -l bash -c 'echo rank $SLURM_PROCID of $SLURM_NTASKS, local $SLURM_LOCALID, node $SLURM_NODEID, step $SLURM_STEP_ID on $SLURM_STEP_NODELIST' | sort
echo '-- one on each node'
srun -n 2 --ntasks-per-node=1 bash -c 'echo $SLURMD_NODENAME, step $SLURM_STEP_ID' | sort
echo '-- on a named node'
srun -N 1 -n 1 -w n2 bash -c 'echo $SLURMD_NODENAME, $SLURM_NTASKS task'
echo '-- exit codes'
srun bash -c 'exit $((SLURM_PROCID == 2 ? 7 : SLURM_PROCID))'; echo "0, 1, 7 and 3: $?"
srun bash -c '[ $SLURM_PROCID = 0 ] && exit 5; sleep 1; echo the others go on'; echo "one fails: $?"
srun --kill-on-bad-exit bash -c '[ $SLURM_PROCID = 0 ] && exit 5; sleep 600 && echo too late' || echo '--kill-on-bad-exit: failed'
srun -N 3 true || echo 'more nodes than the job has: refused'
END
id=$(sbatch --parsable job.sh)
await gone "$id"
cat out
