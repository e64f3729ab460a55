"""Treadle from Python. The public names are those in `treadle.__all__`."""
