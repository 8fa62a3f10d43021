"""AOTAutograd."""
