"""The network, and what trains and exports it. Only this part imports TensorFlow."""
