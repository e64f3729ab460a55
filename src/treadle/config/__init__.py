"""Reading what operators write, and the layout of a state directory."""
