"""The network for streams of goals, its training, its signatures and its controller."""
