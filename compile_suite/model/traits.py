"""What a run learns about its program that decides which other runs to make, and what to say of them."""

from __future__ import annotations

from dataclasses import dataclass, field

from compile_suite.model.result import Difference
from compile_suite.model.shrunk import Line


@dataclass
class Traits:
    own_settings: set[str] = field(default_factory=set)  # calls of torch.compile that only the mode "own" keeps
    has_settings: bool = False  # whether the program calls torch.compile at all, or chooses Inductor's settings
    refused_settings: set[str] = field(default_factory=set)  # keywords that the backend does not take
    draws: bool = False  # whether a graph draws random numbers
    cuda_graphs: bool = False  # whether any call asks for them
    cache_hits: int = 0  # the graphs that came from torch's caches
    coarse: set[str] = field(default_factory=set)  # sentences on the operators that round float32 to fewer bits
    has_narrow_backward: bool = False  # whether a fused attention's backward lacks a float64 kernel
    misregistered: dict[str, Difference] = field(default_factory=dict)  # the custom operators that fail opcheck
    not_opchecked: set[str] = field(default_factory=set)  # sentences on the tests that it could not make
    # Of a mode that exports. The numbers are those of calls.
    outside: set[int] = field(default_factory=set)  # what was exported does not cover these
    left_to_eager: dict[int, str] = field(default_factory=dict)  # those of them that it did not run, and why
    explanations: dict[int, list[tuple[str, tuple[Line, ...]]]] = field(default_factory=dict)  # of errors
