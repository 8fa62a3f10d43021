"""A script on several ranks: it runs once for real, and a confined eager twin follows it call by call."""
