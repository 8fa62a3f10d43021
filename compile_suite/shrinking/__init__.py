"""Makes a failing program smaller, finds its line, and tries a way round it."""
