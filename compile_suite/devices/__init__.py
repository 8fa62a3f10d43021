"""Whether a device works, and what it can do."""
