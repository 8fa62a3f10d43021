"""Baselines, xfail lists, and the verdict that follows from them. No torch."""
