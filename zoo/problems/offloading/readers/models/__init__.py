"""Reads Keras and ONNX models as task graphs, measures them, and cuts them in two."""
