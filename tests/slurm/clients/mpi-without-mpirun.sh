#!/bin/bash
# srun has no PMI. The ranks of an MPI program must then fail and say why, and not each run alone.
set -eu
mkdir lib
ln -s /usr/lib/*/libmpich.so.12 lib/libmpi.so.12
export LD_LIBRARY_PATH=$PWD/lib
for MPI4PY_MPIABI in openmpi mpich; do
    export MPI4PY_MPIABI
    if srun -n 2 "$CLIENTS/bin/python" -c 'from mpi4py import MPI; print("ran")' > out 2> err; then exit 1; fi
    cat err
    [ ! -s out ]
    grep -q PMI err
done
[ "$(srun -n 2 --mpi=none "$CLIENTS/bin/python" -c 'from mpi4py import MPI; print(MPI.COMM_WORLD.size)')" = $'1\n1' ]
