"""Checks routes and turns them into an answer, a table of stops or a score."""
