"""Times a checked target beside eager, as its users would run it."""
