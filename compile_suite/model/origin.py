"""Where a failing cell came from."""

from __future__ import annotations

from dataclasses import dataclass, field

ALL_EXTRAS = "every extra call"  # in ``dropped``


@dataclass(frozen=True, kw_only=True)
class Origin:
    """What every repro script needs. Each source adds what builds its program again, and is alone in reading that."""

    timeout: float = 0
    outputs: dict[str, list[str]] = field(default_factory=dict)  # the paths that each backward began at
    dropped: list[str] = field(default_factory=list)  # the extra steps that eager cannot make
    imports: list[str] = field(default_factory=list)  # which may register the backend or the device
    draw_seed: int | None = None  # set where it failed on the compiler's own random generator
    has_settings: bool = True  # whether the program may call torch.compile itself, or choose Inductor's settings
    cuda_graphs: bool = False  # whether it asks for them
    is_exported: bool = False
    rtol: float | None = None
    atol: float | None = None
    strict: bool = False
    ranks: int = 0
    private: bool = False  # whether it holds the user's own values, which no shared file may
