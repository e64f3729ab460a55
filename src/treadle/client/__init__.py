"""Talking to a manager."""
