"""The commands that submit: sbatch, srun and salloc."""
