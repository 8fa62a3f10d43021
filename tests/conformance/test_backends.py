import json

import pytest

QUIETLY = ("-q", "--tb=no", "--show-capture=no")


def test_a_vendor_starts_from_an_unreviewed_list_and_ratchets(project):
    def run(*lacks):
        options = ("--import=vendor", "--mode=acme", f"--backend-option=lacks={[*lacks]}")
        return project.command("run", "--op=erf,erfc,tan", *options, *QUIETLY)

    first = run("erf", "erfc")
    assert first.status == 1 and "'--backend-option=lacks=[" in first.output
    assert "2 added" in project.command("xfail", "out.json").output
    known = run("erf", "erfc")
    assert known.status == 0 and "not yet reviewed: the xfail entries of 2 cells" in known.output
    moved = run("erf", "tan")
    assert moved.status == 1 and "unexpected pass" in moved.cell("erfc[float32]", "acme")["verdict"]
    pruned = project.command("xfail", "--prune", "out.json")
    assert pruned.status == 1 and "not listed: ops/tan" in pruned.output and "0 added, 1 removed" in pruned.output
    listed = (project.folder / "baselines/xfails/unreviewed.toml").read_text()
    assert 'scenarios = ["ops/erf[float32]"]' in listed and "reviewed = false\n" in listed

    moved.results["cells"] = [moved.cell("tan[float32]", "acme")]
    project.write("one.json", json.dumps(moved.results))
    repro = project.command("repro", "one.json", "--out=repro")
    assert repro.status == 0 and "1 of 1 failing cell confirmed" in repro.output, repro.output


@pytest.mark.cold  # torch looks for them once
def test_a_backend_is_found_by_its_entry_point(project):
    project.write("chip-1.0.dist-info/METADATA", "Name: chip\nVersion: 1.0\n")
    project.write("chip-1.0.dist-info/entry_points.txt", "[torch_dynamo_backends]\nchip = vendor:four_wrong\n")
    ran = project.command("run", "--op=gelu", "--mode=chip", *QUIETLY)
    assert ran.status == 1 and "points to: aten.gelu\n" in ran.output


def test_a_backend_inherits_the_xfails_of_torchs_own_layers(project):
    chosen = ("bugs/effects/method_closure*", "optimizers/fused/operator*", "ops/nn.functional.dropout")
    ran = project.command("run", *(f"--scenario={name}" for name in chosen), "--mode=aot,vendor:plain", *QUIETLY)
    assert ran.status == 0, ran.output
    aot, backend = (
        {cell["scenario"]: cell["xfail"] for cell in ran.results["cells"] if cell["mode"] == mode}
        for mode in ("aot", "vendor:plain")
    )
    assert aot == backend and sum(map(bool, aot.values())) >= 4
    assert ran.cell("operator[SGD]", "vendor:plain")["beneath"] == {"dynamo": "pass", "aot": "error"}


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--op=tpok"], "unknown operator or module 'tpok'; did you mean 'topk'?"),
        (["--op=topk", "--dtype=float31"], "takes 'float31'; they take bfloat16"),
        (["--tier=full", "--op=topk"], "only in the tiers ops, ops-full, modules"),
        (["--tier=opps"], "did you mean 'ops'?"),
        (["--mode=aot", "--backend-option=a=1"], "need a backend of your own"),
        (["--mode=acme", "--backend-option=fast"], "KEY=VALUE, not 'fast'"),
        (["--op=sin", "--import=vendor", "--mode=acne"], "unknown mode 'acne'; did you mean 'acme'?"),
        (["--op=sin", "--mode=vendor:plain", "--backend-option=a=1"], "has no parameter 'options'"),
    ],
)
def test_a_wrong_call_is_refused_with_its_cause(project, arguments, complaint):
    ran = project.command("run", *arguments)
    assert ran.status == 2 and complaint in ran.output and "Traceback" not in ran.output
