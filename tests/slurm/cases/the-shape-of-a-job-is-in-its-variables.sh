#!/bin/bash
# -N, -n, -c and --ntasks-per-node shape the allocation, the script runs once, and SLURM_* variables describe it.
. "$(dirname "$0")/../waiting.sh"
cat > job.sh <<'END'
#!/bin/bash
for name in JOB_NUM_NODES NNODES NTASKS NPROCS NTASKS_PER_NODE TASKS_PER_NODE CPUS_PER_TASK CPUS_ON_NODE JOB_CPUS_PER_NODE; do
    echo "  $name=$(printenv "SLURM_$name" || echo unset)"
done
[ "$SLURM_NNODES" = 1 ] || echo "  JOB_NODELIST=$SLURM_JOB_NODELIST NODELIST=$SLURM_NODELIST"
[ "$SLURM_JOBID" = "$SLURM_JOB_ID" ] && echo "  partition $SLURM_JOB_PARTITION, rank $SLURM_PROCID, step ${SLURM_STEP_ID-unset}"
END
choices=('' '-c 3' '-N 1 -n 3' '-N 2' '-N 2 --ntasks-per-node=2 -c 2' '-n 8' '-N 1 -n 1 --exclusive')
for i in "${!choices[@]}"; do id+=${id:+ }$(sbatch --parsable -o "$i.out" ${choices[i]} job.sh); done
await gone "${id// /,}"
for i in "${!choices[@]}"; do echo "${choices[i]:-no options}"; cat "$i.out"; done
