#!/bin/bash
# Snakemake's slurm executor runs a chain of three rules, each as a job.
set -eu
export PATH=$CLIENTS/bin:$PATH XDG_CACHE_HOME=$PWD/cache
cat > Snakefile <<'END'
rule join:
    input: "reversed.txt"
    output: "result.txt"
    shell: "paste -s -d , {input} > {output}; echo $SLURM_JOB_ID >> ids"

rule reverse:
    input: "numbers.txt"
    output: "reversed.txt"
    threads: 2
    shell: "tac {input} > {output}; echo $SLURM_JOB_ID >> ids"

rule numbers:
    output: "numbers.txt"
    shell: "seq 3 > {output}; echo $SLURM_JOB_ID >> ids"
END
mkdir impatient
printf '%s: 1\n' slurm-init-seconds-before-status-checks seconds-between-status-checks > impatient/config.yaml
SNAKEMAKE_PROFILE=$PWD/impatient bash -e recipe.sh
[ "$(cat result.txt)" = 3,2,1 ]
[ "$(sort -u ids | wc -w)" = 3 ]
