"""What is taken out of a shared file, and what stays in it."""

import json

import pytest
from harness import result, results_file

from compile_suite.files.data import without_data
from compile_suite.files.results import read_results, read_with_private
from compile_suite.files.secrets import masked, secrets_in

LONG = "sk-proj-0123456789abcdefghij"


@pytest.mark.parametrize(
    ("variables", "arguments", "text", "expected"),
    [
        ({"PLANTED": "hunter2"}, [], "bad 'hunter2'", "bad '<$PLANTED>'"),
        ({"DB_PASSWORD": "swordfish"}, [], "wrong swordfish", "wrong <$DB_PASSWORD>"),
        ({"A": "hf_short1", "PIN_KEY": "1234"}, [], "Bearer%20hf_short1x, 512345", "Bearer%20<$A>x, 512345"),
        ({"A": LONG}, [], f"cut short: {LONG[:20]}", "cut short: <$A>"),
        ({"A": "it's a\\secret"}, [], repr(["it's a\\secret"]), '["<$A>"]'),
        ({"DB": "postgres://me:s3cr3t@host/db"}, [], "password s3cr3t failed", "password <$DB> failed"),
        ({}, ["--hf-token", "abcd", "--run=alice-7"], "abcd, alice-7", "<argument 2>, <argument 3>"),
        ({}, ["-kshortsecret"], "bad shortsecret", "bad <argument 1>"),
        ({"A": '{"type": "account", "private_key": "open sesame"}'}, [], "account: open sesame", "account: <$A>"),
        ({"A": "Bearer abc123def,xyz789uvw"}, [], "Bearer xyz789uvw", "Bearer <$A>"),
        ({"MODE": "inductor", "TOKENIZERS_PARALLELISM": "false"}, [], "inductor: false", None),
        ({}, ["--dtype", "bfloat16", "--max-tokens", "100000"], "bfloat16, 100000 elements", None),
        ({"PREFIX": "/usr/lib"}, [], 'File "/usr/lib/x.py"', None),
    ],
)
def test_values_give_way_to_their_names(variables, arguments, text, expected):
    assert masked(text, secrets_in(variables, arguments)) == (expected or text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("NaN in tensor([[1., 2.],\n [3., 4.]], dtype=torch.half)", "NaN in tensor(<values>, dtype=torch.half)"),
        ("bad [[-1.25  7.5e-03]\n [nan ... 1.]] or [0.5, 2.0], then", "bad <values> or <values>, then"),
        (f"unknown token in {[*range(9)]}", "unknown token in <values>"),
        ("cut short: [0.25, 0.5, 0.7", "cut short: <values>"),
        ("value at out: eager 'Jane Roe', aot ''", "value at out: the texts differ: <values>"),
        ("value at out: eager 'train', aot 'eval'", None),
        ("out[0][1]: worst at [0, 12]: eager 0.5, aot 1.5; shape [2, 3, 224, 224], 0.5, 1.5; it[0.5-1.5]", None),
    ],
)
def test_data_is_left_out(text, expected):
    assert without_data(text) == (expected or text)


def test_the_private_file_has_what_the_results_lack(tmp_path):
    options = {"mode": "my:backend", "backend_options": ["api_key=abc123", "level=O3_fast"], "outcome": "error"}
    cell = result(**options, message="abc123 is refused", origin={"timeout": 1}, recompiles=["f: name == 'Ada'"])
    results_file(path := tmp_path / "r.json", cell, result())
    assert "abc123" not in path.read_text() and "Ada" not in path.read_text() and "O3_fast" in path.read_text()
    moved = path.rename(tmp_path / "moved.json")
    assert read_results(moved).cells[1].origin == {}
    assert read_with_private(moved).cells[1].backend_options == cell.backend_options
    results_file(path, result())
    assert sorted(file.name for file in tmp_path.iterdir()) == ["moved.json", "r.json"]


def test_what_fixtures_and_imports_set_is_not_shared(project):
    project.scenarios("""
        if "LOADED" not in os.environ:
            os.environ["LOADED"] = "loaded-on-" + "import"

        @pytest.fixture
        def batch(monkeypatch):
            monkeypatch.setenv("PATCHED", "set-by-" + "fixture")
            return torch.tensor([0.40625, 0.40625])

        def refuse(x):
            if (x + torch.compiler.is_compiling())[0] > 1:
                raise ValueError(f"{os.environ['LOADED']} {os.environ['PATCHED']} {x.tolist()}")
            return x + 1

        @scenario
        def with_data(run, batch):
            run.compile(refuse)(batch)

        @pytest.mark.parametrize("size", [2])
        @scenario
        def with_a_size(run, size):
            run.compile(lambda x: x + torch.compiler.is_compiling())(torch.ones(size))
    """)
    ran = project.pytest("--compile-mode=dynamo", "--junitxml=junit.xml", "-n1")
    assert "<$LOADED> <$PATCHED> <values>" in ran.cell("with_data", "dynamo")["message"], ran.output
    for text in (json.dumps(ran.results), (project.folder / "junit.xml").read_text()):
        assert not [it for it in ("loaded-on-import", "set-by-fixture", "0.40625") if it in text]
    (project.folder / "out.json.private").unlink()
    alone = project.command("repro", "out.json", "--out=repro").output
    assert "with_data [dynamo]: no script: it needs the file *.private" in alone and "1 of 2 failing cells" in alone
