"""Looks for bugs that nobody has thought of: generates programs, checks them, and folds what fails."""
