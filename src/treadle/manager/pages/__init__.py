"""The web pages: an adapter over the same `Manager` and `Gate` as the API."""
