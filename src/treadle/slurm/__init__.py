"""Slurm's commands, as a thin adapter over the public API."""
