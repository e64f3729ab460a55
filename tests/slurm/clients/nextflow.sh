#!/bin/bash
# The calls of Nextflow's Slurm executor: a task, an array, one piped as with Fusion, and one that it kills.
set -eu
header() {
    printf '#!/bin/bash\n#SBATCH -J nf-%s\n#SBATCH -o %s\n#SBATCH --no-requeue\n' "$1" "$2"
    printf '#SBATCH --signal B:USR2@30\n#SBATCH -c 2\n#SBATCH -t 01:00:00\n#SBATCH --mem 512M\n#SBATCH -p main\n#SBATCH -A lab\n'
}
# It reads both streams as one.
submit() { sbatch "$@" 2>&1 | sed -n 's/^Submitted batch job \([0-9]*\)$/\1/p'; }
await() { until squeue --noheader -o '%i %t' -t all -p main -u "$(id -un)" | grep -qx "$1"; do sleep 0.2; done; }

{ header 'ALIGN_(1)' "$PWD/.command.log"; printf '### ---\nset -e\necho out; echo err >&2\n'; } > .command.run
await "$(submit .command.run) CD"
[ "$(paste -s -d , .command.log)" = out,err ]

{ header ARRAY /dev/null; printf '#SBATCH --array 0-1\nexit $SLURM_ARRAY_TASK_ID\n'; } > .command.run
id=$(submit .command.run)
await "${id}_0 CD"
await "${id}_1 F"

id=$({ header PIPED /dev/null; echo 'sleep 600'; } | submit)
await "$id R"
squeue --noheader -o '%i %t' -t all --only-job-state | grep -x "$id R"
scancel "$id"
await "$id CA"
