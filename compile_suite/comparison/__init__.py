"""Snapshots of what a caller can observe, the differences between two, and the runs that judge rounding."""
