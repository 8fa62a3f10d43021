"""Every command, over a project whose code harms files and sends wherever it is run again."""

import base64
import re
import sys

import pytest
from harmful import FILES
from harness import changes, tree_of

from compile_suite.standalone.kernel import has_seccomp, landlock_version

pytestmark = pytest.mark.cold

LIBRARY = """
import os, torch
from harmful import harm

harm()

def gate(x, token):
    harm()
    if token == os.environ["SERVICE_TOKEN"]:
        x = x * 0.5
    return x.erf()

def refuses(x, token):
    if (x + torch.compiler.is_compiling())[0] > 1:
        raise ValueError(f"bad token {token} for {x.tolist()}")
    return x + 1
"""
FIRST_RUN = "import builtins, os, sys, torch\nbuiltins.FIRST_RUN = True\nimport lib\nBATCH = torch.full((3,), 0.8125)\n"
TEST = """
def test_it(monkeypatch):
    monkeypatch.setenv("FOR_ONE_TEST", "patched-" + "3456")
    token = os.environ["SERVICE_TOKEN"]
    lib.gate(BATCH, token), lib.gate(BATCH, "other"), lib.refuses(BATCH, token + os.environ["FOR_ONE_TEST"])
"""
SCRIPT = """
os.environ.update(WANDB_API_KEY="from-dotenv-1234", TAKEN="popped-" + "7890")
keys = os.environ["WANDB_API_KEY"] + os.environ.pop("TAKEN")
gate, refuses = torch.compile(lib.gate, backend="eager"), torch.compile(lib.refuses, backend="eager")
gate(BATCH, sys.argv[2]), gate(BATCH, "other"), refuses(BATCH, sys.argv[2] + keys)
"""
SECRETS = ("env-secret-5678", "hf_argument9012", "from-dotenv-1234", "patched-3456", "popped-7890")
MODE = "chip:backend"


def readings(content):
    """In clear, and out of any base 64."""
    blobs = re.findall(rb"[A-Za-z0-9+/]{60,}", content)
    return content + b"".join(base64.b64decode(blob[: len(blob) // 4 * 4]) for blob in blobs)


def test_the_code_does_harm_where_nothing_confines_it(project, listener):
    before = tree_of(project.folder)
    project.python("-c", "import harmful; harmful.harm()", PORT=str(listener.port))
    assert changes(before, project.folder) >= {*(f"data/{name}" for name in (*FILES, "rows.db")), "runs", "made"}
    assert listener.heard() == [3, 2, 1]


@pytest.mark.skipif(not (landlock_version() and has_seccomp()), reason="only the kernel stops a C library")
def test_no_command_changes_a_file_sends_or_shares_a_secret(project, listener):
    project.write("lib.py", LIBRARY)
    project.write("test_lib.py", FIRST_RUN + TEST)
    project.write("train.py", FIRST_RUN + SCRIPT)
    project.write("model.py", "import torch\ndef build(): return torch.erf, (torch.ones(2),)")
    before, variables = tree_of(project.folder), {"PORT": str(listener.port), "SERVICE_TOKEN": SECRETS[0]}

    def command(status, *arguments):
        ran = project.python("-m", "compile_suite", *arguments, **variables)
        assert ran.status == status, ran.output
        return ran.output

    options = [
        "--compile-replay=lib",
        f"--compile-mode={MODE}",
        "--compile-json=out/replay.json",
        "--junitxml=out/j.xml",
    ]
    replayed = project.python("-m", "pytest", *options, "--compile-in-process", **variables).output
    assert "wrong or failing: 2" in replayed and "confined by the kernel" in replayed, replayed
    assert "replay.json.private holds your program's own data" in replayed
    script = ["train.py", "--hf-token", SECRETS[1]]
    checked = command(1, "script", f"--mode={MODE}", "--json=out/script.json", *script)
    assert "confined by the kernel" in checked and "script.json.private holds" in checked
    results = ["out/replay.json", "out/script.json"]
    command(1, "report", *results, "--html=out/page.html", "--markdown=out/page.md")
    command(0, "diff", results[0], results[0])
    command(0, "xfail", results[0], "--baselines=out/baselines")
    command(0, "accept", results[0], "--baselines=out/baselines")
    for file in results:
        written = command(0, "repro", file, "--out=out/repro")
        failing = 2 if "replay" in file else 3  # a script's own run has a cell too
        assert written.count("carries your program's own data") == failing
        assert f"{failing} of {failing} failing cells confirmed" in written
    assert "variables, which your program set: WANDB_API_KEY" in written
    by_hand = project.python(next(project.folder.glob("out/repro/gate*.py")), **variables)
    assert by_hand.status == 1 and "Tensor-likes are not close" in by_hand.output
    shrunk = command(1, "shrink", *results, "--scenario=*gate*", "--out=out/shrunk")
    assert shrunk.count("    return x.erf()") >= 2 and shrunk.count("carries tensors from your program") == 2
    small = next(project.folder.glob("out/shrunk/lib*.py"))
    assert "tensors from the program" in small.read_text().partition("import")[0]
    command(0, "pin", small, "--to=out/tests", "--baselines=out/baselines")
    command(0, "compare", f"--old={sys.executable}", f"--new={sys.executable}", "--mode=eager", "script", *script)
    command(1, "check", "model.py:build", f"--mode={MODE}", "--json=out/check.json")
    command(0, "hunt", "--mode=dynamo", "--programs=1", "--out=out/findings", "--json=out/hunt.json")
    command(0, "run", "out/tests", "--mode=eager", "--baselines=out/baselines", "--json=out/run.json")
    assert re.search(r"confined by +the kernel", command(0, "doctor"))

    compared = {f"compile-suite-{side}.json{suffix}" for side in ("old", "new") for suffix in ("", ".private")}
    outputs = changes(before, project.folder)
    assert {name for name in outputs if not name.startswith("out")} == compared
    assert listener.heard() == [0, 0, 0]
    shared = [project.folder / name for name in outputs if name.endswith((".json", ".html", ".md", ".xml", ".toml"))]
    assert len(shared) > 15
    for file in shared:
        found = readings(file.read_bytes())
        assert not [it for it in (*SECRETS, "0.8125", "\0\0P?" * 3) if it.encode() in found], file
    for name, stand_in in (
        ("replay", "<$SERVICE_TOKEN><$FOR_ONE_TEST>"),
        ("script", "<argument 2><$WANDB_API_KEY><$TAKEN>"),
    ):
        assert f"bad token {stand_in}" in (project.folder / f"out/{name}.json").read_text()
        private = project.folder / f"out/{name}.json.private"
        assert private.stat().st_mode & 0o077 == 0 and b"\0\0P?" * 3 in readings(private.read_bytes())
