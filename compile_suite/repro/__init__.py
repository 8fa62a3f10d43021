"""Standalone scripts for failures, their report drafts, and bisection. No torch."""
