"""The process that owns the queues and decides who runs where."""
