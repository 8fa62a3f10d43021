"""Tells a change in the code from a change in the tests, for baselines of recorded calls.

Such a baseline depends on which tests ran: a new test may reach a graph break that was always there. So it also holds
checksums of the calls that it was made from (``tests:``, each a test with an input, and its way through the
package), and of the code that these ran (``code:``, each a function or the rest of a module, and its text).
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from compile_suite.expectations.baseline_file import Body
from compile_suite.model import Result

_TEST_DIGITS = 6  # the rest of a call's checksum is that of its input
_PROVENANCE = ("tests:", "code:")


def facts_of(body: Body) -> Body:
    return tuple(line for line in body if not line.startswith(_PROVENANCE))


def tests_explain(result: Result, record: Body) -> bool:
    """Whether other calls were made, while no code that both runs reached has changed and no call goes another way."""
    tests = _listed(record, "tests:")
    if not (result.sample and tests) or _changed(_listed(record, "code:"), _pairs(result.sample.code)):
        return False
    ways = _pairs([*result.sample.witnesses, *result.sample.tests])
    if any(not recorded & ways[test] for test, recorded in tests.items() if test in ways):
        return False
    return tests != _pairs(result.sample.tests)


def a_recorded_test_ran(result: Result, record: Body) -> bool:
    """A baseline that names no test stands for all of them."""
    tests = _listed(record, "tests:")
    if not (result.sample and tests):
        return True
    return bool({call[:_TEST_DIGITS] for call in tests} & {call[:_TEST_DIGITS] for call in result.sample.witnesses})


def is_current(result: Result, record: Body, body: Body) -> bool:
    """Whether accepting can leave the record as it is, since new tests only go the ways that it knows."""

    def essence(lines: Body) -> tuple[object, ...]:
        return (facts_of(lines), _listed(lines, "code:"), set().union(*_listed(lines, "tests:").values()))

    if record == facts_of(record):  # it was stored without these lines, and stays so until its facts change
        return record == facts_of(body)
    ran = _pairs([*result.sample.witnesses, *result.sample.tests] if result.sample else [])
    return essence(record) == essence(body) and _listed(record, "tests:").keys() <= ran.keys()


def _changed(before: dict[str, set[str]], now: dict[str, set[str]]) -> bool:
    return any(texts != now[name] for name, texts in before.items() if name in now)


def _listed(record: Body, key: str) -> dict[str, set[str]]:
    return _pairs(pair for line in record if line.startswith(key) for pair in line.removeprefix(key).split())


def _pairs(pairs: Iterable[str]) -> dict[str, set[str]]:
    found = defaultdict(set)
    for pair in pairs:
        found[pair.partition(":")[0]].add(pair.partition(":")[2])
    return dict(found)
