"""The network that ranked single moves in a stream of goals, with its training and export."""
