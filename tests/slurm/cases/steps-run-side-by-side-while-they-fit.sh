#!/bin/bash
# Steps started with "srun --exact ... &" run together while the job has CPUs for them, and the next one waits.
. "$(dirname "$0")/../waiting.sh"
cat > job.sh <<'END'
#!/bin/bash
#SBATCH -N 1 -n 2 --mem-per-cpu=100 -o out -e err
step() { srun --exact -n 1 bash -c "touch started.$1; until [ -e go ]; do sleep 0.1; done; exit $2"; }
step a 0 & a=$!
step b 4 & b=$!
until [ -e started.a -a -e started.b ]; do sleep 0.1; done
step c 0 & c=$!
sleep 2
echo 'together:' started.*
touch go
wait $a; echo "a: $?"
wait $b; echo "b: $?"
wait $c; echo "c: $?"
echo 'in the end:' started.*
END
id=$(sbatch --parsable job.sh)
await gone "$id"
cat out
