"""torch's own test databases, as plain data."""
