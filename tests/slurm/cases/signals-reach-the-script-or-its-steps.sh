#!/bin/bash
# --signal=B:USR1 sends nothing long before the limit; scancel --signal reaches the steps, or with --batch the script.
. "$(dirname "$0")/../waiting.sh"
cat > step.sh <<'END'
trap 'echo step got USR1 >> log' USR1
trap 'echo step got USR2 >> log' USR2
touch ready
until [ -e go ]; do sleep 0.1 & wait $!; done
END
cat > job.sh <<'END'
#!/bin/bash
#SBATCH --time=10 --signal=B:USR1@60 -o /dev/null
trap 'echo script got USR1 >> log' USR1
trap 'echo script got USR2 >> log' USR2
srun bash step.sh &
until [ -e go ]; do sleep 0.1; done
wait
echo 'script ended by itself' >> log
END
: > log
id=$(sbatch --parsable job.sh)
await test -e ready
send() { scancel "$@"; await test -s log; sleep 1; echo "$(sort log | paste -s -d ,); $(squeue -h -j "$id" -o %T)"; : > log; }
echo "at first: [$(cat log)]"
echo -n '--batch --signal=USR1: '; send --batch --signal=USR1 "$id"
echo -n '--signal USR2: '; send "$id" --signal USR2
echo -n '-b -s SIGUSR2: '; send -b -s SIGUSR2 "$id"
touch go
await gone "$id"
cat log
