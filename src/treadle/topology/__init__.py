"""Which NUMA nodes, GPUs and FPGAs a container gets."""
