#!/bin/bash
# The usual script: srun starts one torchrun on each node, and they meet on the first.
set -eu
cat > train.py <<'END'
import os
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank())
dist.all_reduce(total)
Path(f"result-{dist.get_rank()}").write_text(f"{os.environ['SLURMD_NODENAME']} {total.item()}\n")
dist.barrier()
dist.destroy_process_group()
END
cat > job.sh <<'END'
#!/bin/bash
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --hint=nomultithread
#SBATCH --output=log

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun --wait=300 --kill-on-bad-exit=1 --jobid "$SLURM_JOB_ID" bash -c "$CLIENTS/bin/python -m torch.distributed.run \
    --nnodes $SLURM_NNODES --nproc-per-node 2 --node-rank \$SLURM_PROCID --master-addr $MASTER_ADDR --master-port 29500 train.py"
END
sbatch --wait job.sh || { cat log; exit 1; }
[ "$(cat result-* | paste -s -d ,)" = 'n1 6,n1 6,n2 6,n2 6' ]
