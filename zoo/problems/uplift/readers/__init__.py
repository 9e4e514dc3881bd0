"""Reading the problem's files and Python objects."""
