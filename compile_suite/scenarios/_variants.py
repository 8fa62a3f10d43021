"""Parameter lists that several families use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pytest

from compile_suite import optimizer_configs


def needing(value: Any, *capabilities: str, name: str | None = None, tier: str = "") -> Any:
    marks = [pytest.mark.compile_requires(*capabilities), *([pytest.mark.compile_tier(tier)] if tier else [])]
    return pytest.param(value, id=name, marks=marks)


FUSED = [needing(name, f"fused_{name.lower()}") for name in ("Adagrad", "Adam", "AdamW", "SGD")]


def from_optim_db(wanted: Callable[[dict[str, Any]], bool], by_default: Callable[[dict[str, Any]], bool]) -> list[Any]:
    return [
        needing(config, *config["requires"], name=config["id"], tier="default" if by_default(config) else "full")
        for config in optimizer_configs()
        if wanted(config)
    ]
