"""Scoring policies on an experiment's rows, and the report."""
