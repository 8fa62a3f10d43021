"""Cuts a scenario out of its file, with the definitions that it needs and without pytest or this package."""

from __future__ import annotations

import ast
from pathlib import Path

from compile_suite.files.text import read_text
from compile_suite.model import Refusal
from compile_suite.scripts.carrying import bound_by, file_of, used_by

_CATALOG = "compile_suite.scenarios."
_NO_DECORATOR = "lambda body=None, **options: body or (lambda body: body)"


def _is_harness_import(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Import):
        return all(alias.name.partition(".")[0] == "compile_suite" for alias in statement.names)
    return isinstance(statement, ast.ImportFrom) and (statement.module or "").partition(".")[0] == "compile_suite"


def _statements(file: Path) -> list[ast.stmt]:
    try:
        return ast.parse(read_text(file)).body
    except SyntaxError as error:
        raise Refusal(f"{file}:{error.lineno}: {error.msg}") from None


def binds(file: Path, name: str) -> bool:
    """False for a name that is put into ``globals()`` as the file runs."""
    return any(bound_by(statement) & {name, "*"} for statement in _statements(file))


def extract(file: Path, wanted: set[str], package: str = "") -> str:
    statements = _statements(file)
    harness = {"pytest", "compile_suite"}
    for statement in filter(_is_harness_import, statements):
        harness |= set() if ast.unparse(statement).startswith(f"from {_CATALOG}") else bound_by(statement)
    harness |= {"scenario"} if "*" in harness else set()
    marks = {name for s in statements if isinstance(s, ast.Assign) and used_by(s) & harness for name in bound_by(s)}
    for node in (node for statement in statements for node in ast.walk(statement)):
        if isinstance(node, ast.FunctionDef) and any(used_by(d) & (harness | marks) for d in node.decorator_list):
            node.decorator_list = [d for d in node.decorator_list if not used_by(d) & (harness | marks)]
            node.returns = None
            for argument in (*node.args.args, *node.args.kwonlyargs):
                argument.annotation = None
    # A statement that binds no name is there for its effect, such as a torch setting.
    kept = [s for s in statements[bool(ast.get_docstring(ast.Module(statements, []))) :] if not bound_by(s)]
    kept = [statement for statement in kept if not used_by(statement) & {*harness, "__name__"}]
    while True:
        needed = wanted.union(*map(used_by, kept))
        more = [
            statement for statement in statements if statement not in kept and bound_by(statement) & (needed | {"*"})
        ]
        if not more:
            break
        kept += more
    return "\n\n\n".join(filter(None, (_source(s, needed, package) for s in statements if s in kept)))


def _source(statement: ast.stmt, needed: set[str], package: str) -> str:
    if isinstance(statement, ast.Import) and _is_harness_import(statement):
        return _stand_ins(statement)
    if not isinstance(statement, ast.ImportFrom):
        return ast.unparse(statement)
    if (statement.module or "").startswith(_CATALOG):
        return extract(file_of(statement.module or ""), needed & bound_by(statement))
    if statement.level:
        parents = package.split(".")[: package.count(".") + 2 - statement.level]
        statement.module, statement.level = ".".join(filter(None, [*parents, statement.module])), 0
    return _stand_ins(statement) if _is_harness_import(statement) else ast.unparse(statement)


def _stand_ins(statement: ast.Import | ast.ImportFrom) -> str:
    """For what is left of this package: ``scenario`` where it is called, and ``Run`` in an annotation."""
    lines = []
    for alias in statement.names:
        name = "scenario" if alias.name == "*" else (alias.asname or alias.name).partition(".")[0]
        if isinstance(statement, ast.Import):
            lines.append(f"class {name}:\n    Run = object\n    scenario = {_NO_DECORATOR}")
        else:
            lines.append(f"{name} = {_NO_DECORATOR if alias.name in ('scenario', '*') else 'object'}")
    return "\n".join(lines)
