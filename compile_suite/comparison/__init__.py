"""Snapshots of what a caller can observe, and the differences between two."""
