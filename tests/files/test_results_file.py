import json

import pytest
from harness import result, results_file

from compile_suite.files.results import read_results
from compile_suite.model import Difference, GraphBreak, Refusal
from compile_suite.model.point import Backward, Point

MINIMAL = {
    "scenario": "a/b",
    "mode": "aot",
    "device": "cpu",
    "torch": "2.13.0",
    "outcome": "pass",
    "ok": True,
    "graphs": 1,
    "escaped_ops": [],
}


def test_round_trip(tmp_path):
    cell = result(
        "é/\ud800[x]",
        outcome="mismatch",
        differences=[Difference(kind="value", where="call 1", point=Point(call=1), path="out", detail="1, 2")],
        breaks=[GraphBreak(id="gb0001", reason="why", function="f", file="f.py", line=3)],
    )
    results_file(tmp_path / "r.json", cell, complete=False)
    read = read_results(tmp_path / "r.json")
    assert (read.cells, read.complete) == ([cell], False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_the_documented_minimum_opens_with_unknown_fields(tmp_path, encoding):
    (tmp_path / "r.json").write_text(json.dumps({"format": 1, "cells": [{**MINIMAL, "later": 1}]}), encoding)
    assert read_results(tmp_path / "r.json").cells[0].graphs == 1


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{"format": 1, "cells": [{"scen', "truncated"),
        ("", "truncated"),
        ("[" * 100_000, "not JSON"),
        ('{"tests": []}', "not a compile-suite results file"),
        ("[]", "not a compile-suite results file"),
        ('{"format": 2, "cells": []}', "newer"),
        ('{"format": 1, "cells": [3]}', "item 1"),
        ('{"format": 1, "cells": [{"scenario": "a"}]}', "'mode' is missing"),
        (json.dumps({"format": 1, "cells": [{**MINIMAL, "ok": "yes"}]}), "ok: expected bool"),
        (json.dumps({"format": 1, "cells": [{**MINIMAL, "outcome": "fine"}]}), "outcome: 'fine'"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_files_are_refused_by_name(tmp_path, text, complaint):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(Refusal, match=rf"bad\.json.*{complaint}"):
        read_results(tmp_path / "bad.json")


def test_a_file_that_is_not_utf8_is_refused_by_name(tmp_path):
    (tmp_path / "r.json").write_text(json.dumps({"format": 1, "cells": [MINIMAL]}), "utf-16")
    with pytest.raises(Refusal, match=r"r\.json:1: this is not UTF-8 text; save the file as UTF-8"):
        read_results(tmp_path / "r.json")


@pytest.mark.parametrize("backward", [None, *Backward])
def test_a_release_that_stored_only_labels_gets_its_points_back(tmp_path, backward):
    point = Point(
        call=12, backward=backward, output="out['a alone']" * (backward in (Backward.ALONE, Backward.BETWEEN))
    )
    related = [{"where": "observation 3", "path": "x"}]
    difference = {"kind": "alias", "where": point.label, "path": "out", "detail": "", "related": related}
    (tmp_path / "r.json").write_text(json.dumps({"format": 1, "cells": [{**MINIMAL, "differences": [difference]}]}))
    (found,) = read_results(tmp_path / "r.json").cells[0].differences
    assert (found.point, found.related[0].point) == (point, Point(observation=3))
