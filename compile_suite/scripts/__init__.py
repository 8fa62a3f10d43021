"""Writes a failure as a script in plain torch, runs that to confirm it, and drafts a report. No torch."""
