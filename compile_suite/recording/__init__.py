"""What replay and ``script`` both need to record a call: its copy, its fingerprint, and a hook on imports."""
