#!/bin/bash
# The job runs the script as it was at submission, by its #! line, and gets every word after the script's name.
. "$(dirname "$0")/../waiting.sh"
mkdir scripts
cat > scripts/job.sh <<'END'
#!/bin/bash
echo "the original, named $SLURM_JOB_NAME, with $# arguments"
printf '[%s]\n' "$@"
END
printf '#!/bin/cat\nread by cat\n' > other
a=$(sbatch --parsable -H -o a.out scripts/job.sh one 'two words' '' '$HOME' '*' --time=5 -J x)
b=$(sbatch --parsable -H -o b.out other)
id="$a $b"
printf '#!/bin/bash\necho changed\n' > scripts/job.sh
rm other
scontrol release "$a"
scontrol release "$b"
await gone "$a,$b"
cat a.out b.out
