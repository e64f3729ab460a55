"""Finding a machine's NUMA nodes and cards, and making them ready for a container."""
