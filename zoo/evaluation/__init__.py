"""Paired comparison of methods on the same instances."""
