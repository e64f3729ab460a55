"""Steps: the commands that an allocation starts in its own room."""
