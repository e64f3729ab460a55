#!/bin/bash
# sacct's parsable output gives each job's state and exit code, with a row per step unless -X, and per array task.
. "$(dirname "$0")/../waiting.sh"
good=$(sbatch --parsable -J good -c 2 -t 5 -o /dev/null --wrap 'srun true')
bad=$(sbatch --parsable -J bad -o /dev/null --wrap 'exit 3')
array=$(sbatch --parsable -J array -a 0-1 -o /dev/null --wrap 'exit $SLURM_ARRAY_TASK_ID')
long=$(sbatch --parsable -J long -o /dev/null --wrap 'touch ready; sleep 600')
held=$(sbatch --parsable -J held -H --wrap true)
id="$good $bad $array $long $held"
show() { sacct -j "$@" | while IFS= read -r row; do row=${row/#$1/ID}; echo "${row/ by $UID/ by UID}"; done; }
is() { [[ $(sacct -n -X -P -o State -j "$1" | sort | paste -s -d ' ') == $2 ]]; }
await test -e ready
await is "$long" RUNNING
await is "$held" PENDING
show "$long" -n -X -P -o JobID,State
show "$held" -n -X -P -o JobID,State
scancel "$long" "$held"
await is "$good" COMPLETED
await is "$bad" FAILED
await is "$array" 'COMPLETED FAILED'
await is "$long" 'CANCELLED*'
await is "$held" 'CANCELLED*'
await gone "${id// /,}"
show "$good" --parsable2 --format=JobID,JobName,State,ExitCode
show "$good" -X --parsable -o JobID,Partition,AllocCPUS,NNodes,Timelimit
show "$bad" -n -P -o jobid,state,exitcode
show "$array" -n -X -P -o JobID,State,ExitCode | sort
show "$long" -n -X -P -o JobID,State
show "$held" -n -X -P --delimiter=, -o JobID,State,JobName
sacct -X -j "$good,$bad" -o JobName,State%20 | tr ' ' .
