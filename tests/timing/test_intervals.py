import math
import random

import pytest

from compile_suite.timing.intervals import LEAST_PAIRS, Pair, _left_out, interval_of, is_tight, speedup_of


def noisy(generator, speedup, count):
    """Each time drifts with its pair, and one in ten meets another process."""

    def time(level):
        return level * generator.lognormvariate(0, 0.1) * (generator.uniform(1, 6) if generator.random() < 0.1 else 1)

    return [Pair(time(level), time(level / speedup)) for level in (generator.uniform(1, 3) for _ in range(count))]


@pytest.mark.parametrize("count", [LEAST_PAIRS, 20, 100])
@pytest.mark.parametrize("speedup", [1, 1 / 3, 4])
def test_the_interval_holds_the_truth(speedup, count):
    generator = random.Random(count)
    intervals = [interval_of([noisy(generator, speedup, count) for _ in range(2)]) for _ in range(300)]
    assert sum(not low < speedup < high for low, high in intervals) <= 3
    assert sum(low < 1 < high for low, high in intervals) <= (300 if speedup == 1 or count < 20 else 0)


def test_the_ends_are_those_of_the_sign_test():
    for count in range(LEAST_PAIRS, 300):
        cut = _left_out(count)
        missed, next_missed = (
            2 * sum(math.comb(count, it) for it in range(end + 1)) / 2**count for end in (cut, cut + 1)
        )
        assert missed <= 0.05 < next_missed


def test_a_stall_in_some_calls_is_not_hidden_by_the_median():
    pairs = [Pair(2, 21 if number % 10 == 0 else 1) for number in range(100)]
    assert speedup_of(pairs) == 2 and interval_of([pairs]).low < 1 and not is_tight(pairs)
    assert is_tight([Pair(2, 11), *[Pair(2, 1)] * 50])
    assert interval_of([[Pair(2, 200), *[Pair(2, 1)] * 15]]).low < 1


def test_processes_that_disagree_widen_it():
    low, high = interval_of([[Pair(1.2, 1)] * 50, [Pair(0.9, 1)] * 50])
    assert low < 0.9 and high > 1.2
