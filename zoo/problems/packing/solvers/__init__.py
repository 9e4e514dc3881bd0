"""The simulation on the host, with the classical rules and the learned potential."""
