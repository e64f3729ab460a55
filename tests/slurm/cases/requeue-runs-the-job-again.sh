#!/bin/bash
# scontrol requeue stops a running job and starts it again under the same id, with SLURM_RESTART_COUNT set.
. "$(dirname "$0")/../waiting.sh"
cat > job.sh <<'END'
#!/bin/bash
#SBATCH --requeue --open-mode=append -o out -e err
echo "restart count ${SLURM_RESTART_COUNT-unset}"
echo "$SLURM_JOB_ID" >> ids
[ -n "$SLURM_RESTART_COUNT" ] && exit 0
sleep 600
END
a=$(sbatch --parsable job.sh)
b=$(sbatch --parsable --no-requeue -o /dev/null --wrap 'touch ready; sleep 600')
id="$a $b"
await test -s ids -a -e ready
scontrol requeue "$a"; echo "requeue: $?"
scontrol requeue "$b" || echo "--no-requeue: refused, $(squeue -h -j "$b" -o %T)"
scancel "$b"
await gone "$a,$b"
cat out
[ "$(sort -u ids)" = "$a" ] && echo "$(wc -l < ids) runs under one id"
