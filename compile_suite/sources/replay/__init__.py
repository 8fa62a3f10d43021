"""Calls recorded from an existing test suite, and their replay."""
