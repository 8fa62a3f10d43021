"""The extra run on a compiler's own random generator, which draws other numbers than eager does. No torch."""

from __future__ import annotations

import shutil

from compile_suite.execution.jobs import Recording
from compile_suite.execution.reference import NOTHING, Reference
from compile_suite.execution.support import FOLLOWING_DRAWS, REPEAT
from compile_suite.isolation.process import Lost
from compile_suite.model import Difference, Kind
from compile_suite.model.comparison import MOST_DIFFERENCES

_OTHER_SEEDS = range(1, 65)  # an event of any probability is then mistaken for a fault in under 0.6% of cells


def reference_for_other_draws(reference: Reference) -> Reference:
    """A reference whose comparisons leave out the values that depend on a region's random numbers."""
    apart = reference.sibling(draw_seed=0)
    apart.make()
    if not apart.lost:
        try:
            apart.run(FOLLOWING_DRAWS, stem := apart.new_stem(), keeping=NOTHING)
            apart.draws = stem
        except Lost as lost:
            apart.lost = lost
    return apart


def obstacle(apart: Reference) -> str:
    """Why the program cannot be run on other random numbers, or an empty string."""
    return str(apart.lost or apart.unrepeatable or apart.recording.invalid or apart.recording.skip)


def drop_chance_differences(apart: Reference, recording: Recording) -> None:
    """Eager with other seeds may differ in the same place, as where a draw left through ``item`` or met ``log``."""
    comparison = recording.comparison
    for seed in _OTHER_SEEDS:
        if not comparison.red:
            break
        by_chance = apart.run(REPEAT, stem := apart.new_stem(), apart.stem, seed).comparison.red
        shutil.rmtree(stem.parent, ignore_errors=True)
        places = set(map(_place, by_chance))
        comparison.differences = [found for found in comparison.differences if _place(found) not in places]
    del comparison.differences[MOST_DIFFERENCES:]


def _place(found: Difference) -> tuple[Kind | None, str]:
    """Chance may change a value in many ways. That it does says nothing for a NaN, another dtype or another error."""
    apart = not found.path or found.kind in (Kind.NONFINITE, Kind.DTYPE, Kind.DEVICE, Kind.LAYOUT)
    return (found.kind if apart else None, found.path)
