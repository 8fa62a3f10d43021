"""import-linter holds the layers. This holds the modules within each, and counts lazy and typing imports too."""

import ast
import builtins
import graphlib
import symtable

import pytest
from harness import ROOT

from compile_suite.scripts.carrying import bound_by, carried


def imports_of(package):
    files = {".".join(file.relative_to(package.parent).with_suffix("").parts): file for file in package.rglob("*.py")}
    files = {name.removesuffix(".__init__"): file for name, file in files.items()}
    graph = {name: set() for name in files}
    for name, file in files.items():
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                named = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[name] |= {module if module in files else node.module for module in named}
    return graph


def test_no_modules_import_each_other_in_a_circle():
    graph = imports_of(ROOT / "compile_suite")
    assert "compile_suite.execution.child" in graph["compile_suite.execution.runs"]  # a lazy one
    graphlib.TopologicalSorter(graph).prepare()
    graph["compile_suite.model.outcome"].add("compile_suite.execution.runs")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(graph).prepare()


def test_every_definition_that_scripts_may_carry_comes_with_all_that_it_needs():
    homes = {}
    for file in (ROOT / "compile_suite" / "standalone").glob("*.py"):
        for statement in ast.parse(file.read_text()).body:
            for name in () if isinstance(statement, (ast.Import, ast.ImportFrom)) else bound_by(statement):
                assert homes.setdefault(name, file) == file, f"two modules define {name}"
    for name in homes:
        imports, definitions = carried(name)
        exec("\n".join(imports), {})
        scopes = [symtable.symtable("\n".join([*imports, *definitions]), name, "exec")]
        known = {it.get_name() for it in scopes[0].get_symbols() if it.is_assigned() or it.is_imported()}
        for scope in scopes:
            scopes += scope.get_children()
            assert {it.get_name() for it in scope.get_symbols() if it.is_global()} <= {*known, *vars(builtins)}, name
