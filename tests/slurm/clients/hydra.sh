#!/bin/bash
# Hydra's launcher runs a sweep as one array, with two ranks in each of its tasks.
set -eu
cat > app.py <<'END'
from pathlib import Path

import hydra
import submitit


@hydra.main(version_base=None)
def main(config):
    here = submitit.JobEnvironment()
    Path(f"result-{config.x}-{here.global_rank}").write_text(f"{config.x**2} of {here.num_tasks}\n")


if __name__ == "__main__":
    main()
END
"$CLIENTS/bin/python" app.py --multirun +x=2,3 hydra/launcher=submitit_slurm hydra.launcher.tasks_per_node=2
[ "$(cat result-* | paste -s -d ,)" = '4 of 2,4 of 2,9 of 2,9 of 2' ]
