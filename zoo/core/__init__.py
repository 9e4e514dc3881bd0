"""The contracts between problems, algorithms and the trainer."""
