import pytest
from harness import result, results_file

from compile_suite.cli import main
from compile_suite.files.results import Column, Results, Shard
from compile_suite.reporting.shards import missing_shards


def shard(index, *cells, asked=None, device="cpu", torch="2.13.0"):
    """Without ``asked``, it is a file that does not record its columns."""
    columns = [Column(mode=mode, device=device, deal=deal) for mode, deal in (asked or {}).items()]
    return Results(cells=list(cells), shard=Shard(index=index, count=2, torch=torch, columns=columns))


RECORDED, SILENT = shard(1, result(), asked={"aot": "x"}), shard(1, result())


@pytest.mark.parametrize(
    ("runs", "missing"),
    [
        ([RECORDED, shard(2, asked={"aot": "x"})], False),
        ([RECORDED, shard(2, asked={"aot": "x"}, device="cpu:1")], False),
        ([RECORDED, shard(2, result("f/other"))], False),
        ([SILENT, shard(2, asked={"aot": "x"})], False),
        ([SILENT, shard(2)], False),
        ([shard(1, result(mode="fake"))], False),
        ([RECORDED], True),
        ([RECORDED, shard(2)], True),
        ([RECORDED, shard(2, asked={"aot": "y"})], True),
        ([RECORDED, shard(2, asked={"aot": "x"}, torch="2.16.0")], True),
        ([RECORDED, shard(2, asked={"aot": "x"}, device="cuda")], True),
        ([SILENT, shard(2, asked={"fake": ""})], True),
        ([SILENT, shard(1, result(mode="inductor")), shard(2)], True),
        ([shard(1, result(mode="fake"), asked={"fake": "x"})], True),
    ],
)
def test_which_shard_counts(runs, missing):
    gaps = missing_shards(runs)
    assert any(gap.startswith("shard 2/2 is missing") for gap in gaps) if missing else gaps == []


@pytest.mark.parametrize(("index", "count"), [(3, 2), (1, 0)])
def test_a_shard_that_cannot_exist_is_refused(tmp_path, capsys, index, count):
    assert main(["report", results_file(tmp_path / "r", result(), shard=Shard(index=index, count=count))]) == 2
    assert f"no shard {index}/{count}" in capsys.readouterr().err
