"""Serving exported models over TF Serving's REST and gRPC APIs, and a client for them."""
