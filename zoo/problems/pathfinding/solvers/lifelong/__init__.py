"""Guidance, rules and search for streams of goals."""
