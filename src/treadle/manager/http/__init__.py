"""The HTTP API, an adapter over the manager."""
