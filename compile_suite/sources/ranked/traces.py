"""Requests on the traces of events. The client names them, so each imports torch itself."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path


def join(stems: Sequence[Path], joined: Path) -> None:
    from compile_suite.comparison.trace import Trace

    Trace([step for stem in stems for step in Trace.load(stem).observations], stopped=True).save(joined)
