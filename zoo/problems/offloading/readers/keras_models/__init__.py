"""Reads Keras models as task graphs. It imports TensorFlow, so import it only inside functions."""
