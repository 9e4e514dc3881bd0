"""The simulation on the host, with the classical rules and a twin of the network."""
