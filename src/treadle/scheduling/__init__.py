"""Who runs where: queues, shares, placement, reservations, preemption and reasons."""
