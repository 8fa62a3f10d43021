"""The conformance tiers: an operator or a module, checked on its samples."""
