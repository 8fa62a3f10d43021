import re
from importlib import metadata

import pytest
from harness import ROOT
from torch.utils import backend_registration

from compile_suite import optimizer_configs
from compile_suite.dynamo.breaks import _parse


@pytest.mark.skipif(not metadata.version("torch").startswith("2.13."), reason="the page lists optim_db of torch 2.13")
def test_the_docs_page_is_current(project):
    page = project.command("list", "--markdown").output
    assert page == (ROOT / "docs" / "reference" / "catalog.md").read_text("utf-8")
    assert "|  |" not in page  # every scenario has a docstring


def test_optim_db_is_read_without_being_imported(project):
    code = "import sys, compile_suite; compile_suite.optimizer_configs(); print(*sys.modules)"
    imported = project.python("-c", code).output.split()
    assert "torch" in imported and "torch.testing._internal.common_optimizers" not in imported
    identifiers = [config["id"] for config in optimizer_configs()]
    assert len(identifiers) > 180
    assert {"Adam-fused-amsgrad=True,weight_decay=0.1", "SGD-foreach-default"} <= set(identifiers)


@pytest.mark.skipif(
    not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"), reason="needs torch 2.13"
)
@pytest.mark.cold  # a device must be there before Dynamo starts
def test_an_out_of_tree_device_autocasts_to_float32(project):
    chosen = ["--scenario=*float32_as_the_autocast_dtype*", "--scenario=sparse/operators/to_dense"]
    options = ["--device=toy", "--import=toy_device", "--mode=eager,dynamo,aot"]
    ran = project.command("run", *options, *chosen, EXPECTTEST_ACCEPT="1")
    assert ran.status == 0, ran.output
    assert "18 passed, 3 skipped" in ran.output
    assert "float32[2,2]" in ran.cell("[bfloat16-enabled]", "aot")["observed"]
    assert "float32[2,2]" not in ran.cell("[bfloat16-disabled]", "aot")["observed"]
    assert "toy lacks sparse" in ran.cell("to_dense", "aot")["message"]


def test_no_record_holds_a_path_or_a_line():
    texts = {file: file.read_text("utf-8") for file in (ROOT / "baselines").rglob("*.expect")}
    assert texts and not [file for file, text in texts.items() if re.search(r"\.py:\d", text)]


def test_a_break_with_no_explanation_is_named_by_its_reason():
    logged = "Graph break in user code at /a/b.py:7\nGraph Break Reason: STORE_ATTR\nUser code traceback:\n"
    assert _parse(logged + '  File "/a/b.py", line 7, in f').reason == "STORE_ATTR"  # as torch 2.9 logs it
