#!/bin/bash
# --wrap and standard input stand in for a script file; both streams go to slurm-ID.out.
. "$(dirname "$0")/../waiting.sh"
said=$(sbatch --wrap 'echo "name $SLURM_JOB_NAME"; echo a b | tr a-z A-Z && echo error >&2')
a=${said##* }
echo "${said/%$a/ID}"
b=$(printf '#!/bin/bash\necho from standard input\n' | sbatch --parsable)
c=$(sbatch --parsable /dev/stdin <<'END'
#!/bin/bash
#SBATCH -J piped
echo "name $SLURM_JOB_NAME"
echo "input [$(cat)]"
END
)
id="$a $b $c"
[[ $b =~ ^[0-9]+$ ]] && echo '--parsable prints a bare number'
await gone "$a,$b,$c"
for one in $id; do echo '-- slurm-ID.out'; cat "slurm-$one.out"; done
