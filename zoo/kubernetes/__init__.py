"""Kubernetes: its objects as JSON, a live view of a cluster, and a scheduler extender."""
