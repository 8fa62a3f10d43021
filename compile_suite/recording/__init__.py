"""What replay and ``script`` need to record a call: its copy, its fingerprint, and a hook on imports."""
