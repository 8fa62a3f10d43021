"""Runs one cell in child processes, with a deadline."""
