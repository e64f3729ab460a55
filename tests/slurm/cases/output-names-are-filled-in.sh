#!/bin/bash
# %j, %x, %A, %a, %t and %% are filled in, a width pads with zeros, and an array's default is slurm-%A_%a.out.
. "$(dirname "$0")/../waiting.sh"
mkdir plain padded array default tasks
a=$(sbatch --parsable -J train -o 'plain/%x-%j-100%%.log' --wrap 'echo plain')
b=$(sbatch --parsable -o 'padded/%9j.log' --wrap 'echo padded')
c=$(sbatch --parsable -J sweep -a 7,12 -o 'array/%x_%A_%a_%3a.log' --wrap 'echo task $SLURM_ARRAY_TASK_ID')
d=$(cd default && sbatch --parsable -a 0-1 --wrap 'echo task $SLURM_ARRAY_TASK_ID')
e=$(sbatch --parsable -n 2 -o /dev/null --wrap 'srun -o tasks/%j_%t.log printenv SLURM_PROCID')
id="$a $b $c $d $e"
await gone "${id// /,}"
show() { for file in "$1"/*; do echo "${file/$2/$3}: $(cat "$file")"; done | LC_ALL=C sort; }
show plain "$a" ID
show padded "$(printf %09d "$b")" ID-IN-NINE-DIGITS
show array "$c" ID
show default "$d" ID
show tasks "$e" ID
