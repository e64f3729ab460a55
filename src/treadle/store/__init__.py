"""The manager's records on disk."""
