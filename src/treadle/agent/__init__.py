"""The process that runs containers on one machine."""
