from dataclasses import replace

import pytest

from compile_suite.expectations.xfails import read_xfails
from compile_suite.hunting.causes import Cause
from compile_suite.model import Refusal


@pytest.mark.parametrize(
    ("earlier", "later", "folds"),
    [
        ("value: unfold", "value: unfold, transpose", True),
        ("value: unfold, transpose", "value: unfold", False),
        ("value: flip, copy_", "value: flip, view", False),
        ("value: unfold", "gradient: unfold", False),
        ("value: unfold", "value: unfold, varying arguments", False),
        ("value: plain operators", "value: plain operators", True),
        ("value: plain operators", "value: roll", False),
        ("value: plain operators", "value: plain operators, overlapping arguments", False),
        ("value: narrow, overlapping arguments", "value: select, overlapping arguments", True),
        ("error at ir.realize: cat", "error at ir.realize: pad, varying arguments", True),
        ("error at ir.realize: cat", "error at ir.create: cat", False),
        ("error InductorError: cat", "error InductorError: pad", False),
    ],
)
def test_what_folds(earlier, later, folds):
    assert Cause.titled(earlier).explains(Cause.titled(later)) is folds


def test_one_faulty_aten_operator_explains_what_decomposes_into_it():
    def cause(title, *lowered):
        return replace(Cause.titled(title), lowered=frozenset(lowered))

    assert cause("value: exp", "exp").explains(cause("value: logsumexp", "exp", "log"))
    assert not cause("value: exp", "exp").explains(cause("value: log1p", "log1p"))
    assert not cause("value: softplus", "exp", "log").explains(cause("value: logsumexp", "exp", "log"))


def test_a_title_reads_alike_however_it_is_typed():
    cause = Cause.titled(" value :varying arguments,roll ,  flip,")
    assert cause.title == "value: flip, roll, varying arguments"
    assert Cause.titled(cause.title) == cause


def test_an_entry_with_a_bad_title_is_refused_with_its_line(project):
    entry = '[[xfail]]\nscenarios = ["a"]\noutcome = "error"\nmatch = "x"\nreason = "y"\nfindings = ["roll"]\n'
    project.write("baselines/xfails/mine.toml", entry)
    with pytest.raises(Refusal, match=r"mine.toml:6: findings: expected the title of a finding"):
        read_xfails(project.folder / "baselines")
