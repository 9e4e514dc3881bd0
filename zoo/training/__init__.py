"""The one training loop, and the run directory that it keeps."""
