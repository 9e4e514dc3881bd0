"""Training and exporting the network that steers a fleet step by step."""
