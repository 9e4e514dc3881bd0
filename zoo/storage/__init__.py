"""Opening what any release has stored. No other code knows of an earlier format."""
