"""The adapter of the modes export and aoti, and what explains their failures."""
