"""Network blocks that are not tied to one problem."""
