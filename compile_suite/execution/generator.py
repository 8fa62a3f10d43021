"""The extra run on a compiler's own random generator, which draws other numbers than eager does. No torch."""

from __future__ import annotations

from compile_suite.execution.jobs import Recording
from compile_suite.execution.reference import Reference
from compile_suite.execution.support import FOLLOWING_DRAWS, REPEAT
from compile_suite.isolation.process import Lost

_OTHER_SEEDS = range(1, 9)


def reference_for_other_draws(reference: Reference) -> Reference:
    """A reference whose comparisons leave out the values that depend on a region's random numbers."""
    apart = reference.sibling(draw_seed=0)
    apart.make()
    if not apart.lost:
        try:
            apart.run(FOLLOWING_DRAWS, stem := apart.new_stem())
            apart.draws = stem
        except Lost as lost:
            apart.lost = lost
    return apart


def obstacle(apart: Reference) -> str:
    """Why the program cannot be run on other random numbers, or an empty string."""
    return str(apart.lost or apart.unrepeatable or apart.recording.invalid or apart.recording.skip)


def drop_chance_differences(apart: Reference, recording: Recording) -> None:
    """Eager with other seeds may differ in the same place, as where a draw left through ``tolist`` or met ``log``."""
    comparison = recording.comparison
    for seed in _OTHER_SEEDS:
        if not comparison.red:
            return
        by_chance = apart.run(REPEAT, apart.new_stem(), apart.stem, seed).comparison.red
        places = {(found.kind, found.path) for found in by_chance}
        comparison.differences = [found for found in comparison.differences if (found.kind, found.path) not in places]
