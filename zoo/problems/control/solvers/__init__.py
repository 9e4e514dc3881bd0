"""What answers without TensorFlow: the rules to compare with, and the actor on the host."""
