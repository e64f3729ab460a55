#!/bin/bash
# Inside "sbatch -N2", the mpirun of Open MPI and then of MPICH finds the allocation and starts four mpi4py ranks in one world.
set -eu
cat > ranks.py <<'END'
import os

from mpi4py import MPI

world = MPI.COMM_WORLD
total = world.allreduce(world.rank)
# MPICH gives every rank the variables of mpirun, so ask the launcher that is this rank's parent.
with open(f"/proc/{os.getppid()}/environ") as parent:
    node = dict(entry.partition("=")[::2] for entry in parent.read().split("\0"))["SLURMD_NODENAME"]
nodes = world.gather(node)
if world.rank == 0:
    with open("results", "a") as results:
        print(MPI.get_vendor()[0], world.size, total, *sorted(nodes), file=results)
END
# mpi4py looks for MPICH under a name that Debian does not give it.
mkdir lib
ln -s /usr/lib/*/libmpich.so.12 lib/libmpi.so.12
cat > job.sh <<'END'
#!/bin/bash
#SBATCH -N2 --ntasks-per-node=2 --time=10 --output=log
set -e
# Both nodes are one machine, with fewer cores than they declare: hence Open MPI's options.
MPI4PY_MPIABI=openmpi mpirun.openmpi --allow-run-as-root --bind-to none --mca pml ob1 --mca btl self,tcp \
    --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo "$CLIENTS/bin/python" ranks.py
MPI4PY_MPIABI=mpich LD_LIBRARY_PATH=$PWD/lib \
    mpirun.mpich -localhost 127.0.0.1 "$CLIENTS/bin/python" ranks.py
END
sbatch --wait job.sh || { cat log; exit 1; }
cat log results
[ "$(cat results)" = $'Open MPI 4 6 n1 n1 n2 n2\nMPICH 4 6 n1 n1 n2 n2' ]
