"""The network, its training and its export. Only this folder imports TensorFlow."""
