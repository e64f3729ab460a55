#!/bin/bash
# Without Slurm's commands, the mpirun of Open MPI and then of MPICH starts four ranks in one world on two nodes.
set -eu
cat > mpi.py <<'END'
import os

from mpi4py import MPI

world = MPI.COMM_WORLD
# MPICH gives every rank the variables of mpirun, so ask the launcher that is this rank's parent.
with open(f"/proc/{os.getppid()}/environ") as parent:
    node = dict(entry.partition("=")[::2] for entry in parent.read().split("\0"))["TREADLE_NODE"]
nodes = world.gather(node)
if world.rank == 0:
    print(MPI.get_vendor()[0], world.size, *sorted(nodes))
END
mkdir bin lib
ln -s /usr/lib/*/libmpich.so.12 lib/libmpi.so.12
export PATH=$PWD/bin:$CLIENTS/bin:$PATH
use() {
    printf '#!/bin/sh\nexec %s "$@"\n' "$*" > bin/mpirun
    chmod +x bin/mpirun
}
# Both nodes are one machine, with fewer cores than they declare: hence the options.
use mpirun.openmpi --allow-run-as-root --bind-to none --mca pml ob1 --mca btl self,tcp \
    --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo
MPI4PY_MPIABI=openmpi bash -e recipe.sh | tee results
use mpirun.mpich -localhost 127.0.0.1
export MPI4PY_MPIABI=mpich LD_LIBRARY_PATH=$PWD/lib
bash -e recipe.sh | tee -a results
[ "$(cat results)" = $'Open MPI 4 n1 n1 n2 n2\nMPICH 4 n1 n1 n2 n2' ]
[[ "$(treadle run --vcores 4 -- mpirun -n 4 python mpi.py)" = 'MPICH 4 '* ]]

# A step's ranks fail rather than run alone, unless they are meant to.
if treadle run --ranks 2 -- treadle step -- python mpi.py > out 2> err; then exit 1; fi
[ ! -s out ]
grep 'start it with mpirun' err
size='from mpi4py import MPI; print(MPI.COMM_WORLD.size)'
[ "$(treadle run --ranks 2 -- treadle step --no-mpi-guard -- python -c "$size")" = $'1\n1' ]
