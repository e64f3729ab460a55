"""What Treadle's processes say to each other."""
