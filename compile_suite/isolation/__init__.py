"""Processes, forks, deadlines and channels. It knows nothing of cells or torch."""
