"""Dynamo, and the proof of compilation that every compiled mode shares."""
