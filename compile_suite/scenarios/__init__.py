"""The built-in catalog. It imports the public API and torch only."""
