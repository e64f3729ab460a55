"""Hadoop's files and names, translated into the model."""
