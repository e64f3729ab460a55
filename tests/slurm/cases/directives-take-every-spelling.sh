#!/bin/bash
# #SBATCH takes short and long options, with or without "=", quoted, several to a line, and with a comment after.
. "$(dirname "$0")/../waiting.sh"
show() {
    { echo '#!/bin/bash'; printf '%s\n' "$@"; echo true; } > job.sh
    id=$(sbatch --parsable --hold job.sh)
    echo "$* -> $(squeue -h -j "$id" -o '%j|%C|%l')"
    scancel "$id"
}
show '#SBATCH -J one' '#SBATCH -c 2' '#SBATCH -t 5'
show '#SBATCH -Jtwo' '#SBATCH -c2' '#SBATCH -t5'
show '#SBATCH --job-name=three' '#SBATCH --cpus-per-task=2' '#SBATCH --time=5'
show '#SBATCH --job-name four' '#SBATCH --cpus-per-task 2' '#SBATCH --time 5'
show '#SBATCH -J five -c 2 --time=5'
show '#SBATCH --job-name="six words"' '#SBATCH -t 5'
show "#SBATCH -J 'seven words'" '#SBATCH -t 5'
show '#SBATCH -J eight  # not -c 3' '#SBATCH -t 5'
show '#SBATCH --job-name=$HOME' '#SBATCH -t 5'
show '#SBATCH --job=shortened' '#SBATCH -t 5'
show '#SBATCH -J first -t 5' '#SBATCH -J last'
show '#SBATCH -J mail -t 5 -p main' '#SBATCH --mail-type=NONE' '#SBATCH --no-requeue --wckey=key'
