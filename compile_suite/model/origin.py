"""Where a failing cell came from."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What every repro script needs. Each source adds what builds its program again, and is alone in reading that."""

    timeout: float = 0
    outputs: dict[str, list[str]] = field(default_factory=dict)  # the paths that each backward began at
