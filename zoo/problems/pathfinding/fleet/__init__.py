"""Steering a fleet one step at a time, whether its robots turn and its goals change or not."""
