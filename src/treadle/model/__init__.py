"""Resources, specifications and records: the values that every layer shares."""
