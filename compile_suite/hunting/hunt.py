"""Which programs a hunt checks together. No torch."""

from __future__ import annotations

from collections.abc import Iterator

from compile_suite.hunting.programs import BATCH


def index_ranges(start: int, stop: int, shard: tuple[int, int]) -> Iterator[range]:
    """The same index always has the same neighbours, and falls to the same shard."""
    batches = range(start // BATCH, -(-stop // BATCH))
    mine = batches[(shard[0] - 1 - batches.start) % shard[1] :: shard[1]]
    return (range(max(start, batch * BATCH), min(stop, (batch + 1) * BATCH)) for batch in mine)
