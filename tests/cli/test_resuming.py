"""A run that is cut short goes on where it stopped."""

import json
import signal
import subprocess
import zipfile

from harness import wait_until

from compile_suite.cli import environments

SCENARIOS = """
@pytest.mark.parametrize("number", range(3))
@scenario
def counted(run, number):
    with open(f"ran{number}", "a") as log:
        log.write("x")
    run.compile(lambda x: x + (torch.compiler.is_compiling() and number == 0))(torch.ones(2))
"""


def test_resuming_runs_only_what_is_left_and_keeps_an_earlier_red(project):
    project.scenarios(SCENARIOS)

    def run(*flags):
        command = ("-m", "pytest", "--compile-json", "out.json", "--compile-mode=dynamo", "--compile-resume", *flags)
        return project.warm(*command, EXPECTTEST_ACCEPT="1")

    first = run("-x")
    assert (first.status, first.results["complete"], len(first.results["cells"])) == (1, False, 1)
    runs = (project.folder / "ran0").read_text()
    for flags in (["-n2"], []):  # the second finds nothing left
        ran = run(*flags)
        assert (ran.status, ran.results["complete"]) == (1, True) and "kept from an earlier run" in ran.output
        assert [cell["ok"] for cell in ran.results["cells"]] == [False, True, True]
    assert (project.folder / "ran0").read_text() == runs
    ran.results["cells"][0]["torch"] = "1.0.0"
    project.write("out.json", stored := json.dumps(ran.results))
    refused = run()
    assert refused.status == 2 and "was made with torch 1.0.0" in refused.output
    assert (project.folder / "out.json").read_text() == stored


def test_bringup_begins_with_the_highest_layer_and_survives_a_kill(project):
    chosen = ["bringup", "--device=cpu", "--mode=dynamo,vendor:plain", "--tier=default", "-n0"]
    chosen += ["--compile-scenario=autocast/policies/promote", "--compile-scenario=cuda_graphs/reduce_overhead"]
    listed = project.command(*chosen, "--collect-only").output
    order = [line.partition("::")[2] for line in listed.splitlines() if "::" in line]
    first = ("reduce_overhead[inference", "promote[cat", "reduce_overhead[training")
    assert order[:3] == [f"{name}-cpu-vendor:plain]" for name in first]

    results = project.folder / "bringup" / "results.json"
    process = project.start("-m", "compile_suite", *chosen)
    wait_until(lambda: json.loads(results.read_text())["cells"])
    process.send_signal(signal.SIGKILL)
    process.communicate()
    done = len(json.loads(results.read_text())["cells"])
    ran = project.command(*chosen)
    assert ran.status == 0 and "8 cells so far" in ran.output and f"not run again: {done} cell" in ran.output
    assert (results.parent / "report.html").exists()
    assert "[vendor:plain] cpu@" in (results.parent / "baselines/autocast/policies/promote.expect").read_text()
    assert not (project.folder / "baselines").exists()


def test_bringup_stops_when_its_time_is_up(project):
    ran = project.command("bringup", "--device=cpu", "--mode=eager", "--tier=full", "--minutes=0.01", "-n0")
    assert ran.status in (1, 2) and "Traceback" not in ran.output
    assert "the same command goes on" in ran.output or "since the time ran out" in ran.output


def test_compare_installs_a_package_anew_when_only_its_content_has_changed(project):
    def wheel(name, text):
        with zipfile.ZipFile(path := project.folder / f"{name}-1-py3-none-any.whl", "w") as archive:
            archive.writestr(f"{name}.py", text)
            archive.writestr(f"{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
            archive.writestr(f"{name}-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
            archive.writestr(f"{name}-1.dist-info/RECORD", "")
        return str(path)

    base = environments.ensure(project.folder / "base", [wheel("large", "")])
    for text in ("old", "new"):
        python = environments.on_top_of(base, ["large==1", wheel("mine", f"print({text!r})")])
        assert subprocess.check_output([python, "-Bc", "import large, mine"], text=True) == f"{text}\n"
    assert subprocess.run([base, "-c", "import mine"], capture_output=True, check=False).returncode
