"""Training algorithms for any problem: batch sources, objectives and updates, chosen in gin."""
