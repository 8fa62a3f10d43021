"""torch's own ``optim_db`` as plain data."""

from __future__ import annotations

import functools
from typing import Any

import torch

from compile_suite.databases.reading import read_elsewhere


@functools.cache
def optimizer_configs() -> list[dict[str, Any]]:
    """Every optimizer, configuration and implementation in ``optim_db``. docs/reference/scenarios.md lists the keys."""
    return read_elsewhere(_read, "common_optimizers")


def _plain(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        number = float(f"{value.flatten()[0].item():.7g}")
        return {"tensor": functools.reduce(lambda inner, _: [inner], value.shape, number)}  # type: ignore[arg-type,return-value]
    return tuple(map(_plain, value)) if isinstance(value, (tuple, list)) else value


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        return f"tensor({value['tensor']})".replace("[", "(").replace("]", ")")
    return "+".join(map(_spelled, value)) if isinstance(value, tuple) else str(value)


def _read() -> list[dict[str, Any]]:
    from torch.testing._internal.common_optimizers import optim_db

    configs = {}
    for info in optim_db:
        flags = [flag for flag in ("foreach", "fused") if flag in info.supported_impls]
        for entry in (*info.optim_inputs_func("cpu"), *info.optim_inputs_func("cuda")):
            options = {name: _plain(value) for name, value in sorted(entry.kwargs.items())}
            # Named by the options, since upstream rewords and reorders its descriptions.
            label = ",".join(f"{name}={_spelled(value)}" for name, value in options.items()) or "default"
            for implementation in ("forloop", *flags):
                needs = {
                    "capturable": options.get("capturable"),
                    "foreach": implementation == "foreach",
                    f"fused_{info.name.lower()}": implementation == "fused",
                    "sparse": info.only_supports_sparse_grads,
                }
                identifier = f"{info.name}-{implementation}-{label}"
                configs[identifier] = {
                    "id": identifier,
                    "optimizer": info.name,
                    "implementation": implementation,
                    "options": {**options, **{flag: flag == implementation for flag in flags}},
                    "requires": [name for name, needed in needs.items() if needed],
                    "needs_closure": info.step_requires_closure,
                }
    return [configs[identifier] for identifier in sorted(configs)]
