#!/bin/bash
# The calls of JupyterHub's SlurmSpawner. The server gets the variables that are named, and its user's login's.
set -eu
echo 'export FROM_LOGIN=yes' > ~/.profile
export JUPYTERHUB_API_TOKEN=for-the-server OF_THE_HUB=secret
id=$(sbatch --parsable <<END | tail -n 1 | cut -d ';' -f 1
#!/bin/bash
#SBATCH --output=$HOME/jupyterhub_slurmspawner_%j.log
#SBATCH --job-name=spawner-jupyterhub
#SBATCH --chdir=$HOME
#SBATCH --export=PATH,JUPYTERHUB_API_TOKEN
#SBATCH --get-user-env=L
#SBATCH --partition=main
#SBATCH --time=8:00:00
#SBATCH --mem=1gb

#SBATCH --cpus-per-task=2


set -euo pipefail

trap 'echo SIGTERM received' TERM
echo "\$FROM_LOGIN \${OF_THE_HUB-unset}"
srun sh -c 'echo \$JUPYTERHUB_API_TOKEN \$SLURMD_NODENAME > server; exec sleep 600'
echo "jupyterhub-singleuser ended gracefully"
END
)
state() { squeue -h -j "$id" -o '%T %B'; }
until [ -s server ]; do [[ $(state) =~ ^(PENDING|RUNNING) ]]; sleep 0.2; done
read -r token node < server
[ "$token, $(state)" = "for-the-server, RUNNING $node" ]
scancel "$id"
while [[ $(state) =~ ^(RUNNING|COMPLETING) ]]; do sleep 0.2; done
[ "$(head -n 1 "jupyterhub_slurmspawner_$id.log")" = 'yes unset' ]
