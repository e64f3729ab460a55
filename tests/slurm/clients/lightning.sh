#!/bin/bash
# Lightning trains on two nodes. On SIGUSR1 it saves and requeues its job, and the second run goes on from there.
set -eu
cat > train.py <<'END'
import os
import time
from pathlib import Path

import lightning
import torch

RESTARTS = int(os.environ.get("SLURM_RESTART_COUNT", 0))


class Line(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)

    def training_step(self, batch):
        trainer = self.trainer
        if RESTARTS:
            Path(f"resumed-{self.global_rank}").write_text(f"{trainer.world_size} ranks, from step {trainer.global_step}\n")
            trainer.should_stop = True
        elif trainer.global_step == 3:
            # The handler saves together with the other rank, so the signal must find both outside a collective.
            Path(f"ready-{self.global_rank}").touch()
            while not trainer.received_sigterm:
                time.sleep(0.1)
            os._exit(1)
        return (self.layer(batch) - 3 * batch).square().mean()


trainer = lightning.Trainer(accelerator="cpu", devices=1, num_nodes=2, max_epochs=-1, logger=False, enable_checkpointing=False, enable_progress_bar=False)
trainer.fit(Line(), torch.utils.data.DataLoader(torch.rand(64, 1), batch_size=8))
END
trap 'cat train.log' EXIT
PATH=$CLIENTS/bin:$PATH SBATCH_WAIT=1 bash -e recipe.sh > submitted &
until [ -e ready-0 ] && [ -e ready-1 ]; do kill -0 $!; sleep 0.2; done
# As the warning would, nearly two hours on.
~/slurm-bin/scancel --signal=USR1 "$(grep -o '[0-9]*$' submitted | tail -n 1)"
wait $!
[ "$(cat resumed-* | paste -s -d ';')" = '2 ranks, from step 3;2 ranks, from step 3' ]
