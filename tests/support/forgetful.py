"""Importing this plants a fault in Dynamo: what a program does to a set is not done to the caller's."""

from torch._dynamo import side_effects, variables

_is_modified = side_effects.SideEffects.is_modified
side_effects.SideEffects.is_modified = lambda self, item: (
    not isinstance(item, variables.SetVariable) and _is_modified(self, item)
)
