"""Classical rules and search. Nothing here imports TensorFlow."""
