"""Bugs that are planted in remoor on purpose, to measure how many of them the simulator finds."""
