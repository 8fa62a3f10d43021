import json

import pytest
from harness import result, results_file

from compile_suite.files.results import read_results
from compile_suite.model import Difference, GraphBreak, Refusal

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
        differences=[Difference(kind="value", where="call 1", path="out", detail="1, 2")],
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
