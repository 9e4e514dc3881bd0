"""Opening the models and runs that any release has stored."""
