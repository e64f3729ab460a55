"""The lives of jobs, attempts and nodes: events and the time go in, effects come out."""
