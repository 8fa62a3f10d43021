"""Importing this plants a fault in Dynamo: what a program does to a caller's list is not done to it."""

from torch._dynamo import side_effects, variables

_modified = side_effects.SideEffects._get_modified_vars
side_effects.SideEffects._get_modified_vars = lambda self: [
    it for it in _modified(self) if not (type(it) is variables.ListVariable and it.source)
]
