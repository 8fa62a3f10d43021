"""The core set of ATen operators, which is what a backend is expected to implement."""

from __future__ import annotations

import torch


def core_operators() -> dict[str, str]:
    """Each with the reason why no compiled graph can hold it, if there is one."""
    names = (name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))
    overloads = (
        getattr(getattr(torch.ops.aten, packet), overload or "default")
        for packet, _, overload in (name.partition(".") for name in sorted(names))
    )
    return {str(overload): _obstacle(overload) for overload in overloads if torch.Tag.core in overload.tags}


def _obstacle(overload: torch._ops.OpOverload) -> str:
    if overload._schema.is_mutable:
        return "AOTAutograd replaces it by its functional form"
    if overload.has_kernel_for_dispatch_key(torch._C.DispatchKey.CompositeImplicitAutograd):
        return "torch decomposes it while tracing, before any backend sees it"
    return ""
