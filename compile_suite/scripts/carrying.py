"""Copies into a script the definitions of this package that it uses, and no others."""

from __future__ import annotations

import ast
import functools
import symtable
import sys
from collections.abc import Iterable
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[2]
_STANDALONE = "compile_suite.standalone"
_IMPORTS = (ast.Import, ast.ImportFrom)


class _WithoutTypes(ast.NodeTransformer):
    """Annotations would need imports of their own. Of a docstring, the first line is enough."""

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        if docstring := ast.get_docstring(node):
            node.body[0] = ast.Expr(ast.Constant(docstring.partition("\n")[0]))
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value:  # so the default of a NamedTuple's field becomes an attribute of its class
            return ast.copy_location(ast.Assign([node.target], node.value), node)
        return ast.AnnAssign(node.target, ast.Name("object", ast.Load()), None, simple=1)


def bound_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        return {statement.name}
    nodes = [*ast.walk(statement)]
    names = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    names |= {node.name for node in nodes if isinstance(node, (ast.FunctionDef, ast.ClassDef))}
    return names | {(node.asname or node.name).partition(".")[0] for node in nodes if isinstance(node, ast.alias)}


def used_by(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _needed_by(source: str) -> list[str]:
    """The globals that it reads and does not define."""
    scopes = [symtable.symtable(source, "<script>", "exec")]
    for scope in scopes:  # it grows meanwhile
        scopes += scope.get_children()
    read = {it.get_name() for scope in scopes for it in scope.get_symbols() if it.is_global() and it.is_referenced()}
    return sorted(read - {it.get_name() for it in scopes[0].get_symbols() if it.is_assigned()})


def file_of(module: str) -> Path:
    return _ROOT.joinpath(*module.split(".")).with_suffix(".py")


@functools.cache
def _statements(module: str) -> list[ast.stmt]:
    return _WithoutTypes().visit(ast.parse(file_of(module).read_text("utf-8"))).body


def carried(code: str, modules: Iterable[str] = ()) -> tuple[set[str], list[str]]:
    """The imports and the definitions that this code needs. It may use ``standalone``, and these other modules."""
    imports: set[str] = set()
    definitions: list[str] = []
    seen: set[tuple[str, str]] = set()

    def carry(module: str, name: str) -> None:
        if (module, name) in seen:
            return
        seen.add((module, name))
        for statement in (it for it in _statements(module) if name in bound_by(it)):
            if isinstance(statement, ast.ImportFrom) and str(statement.module).startswith("compile_suite."):
                carry(str(statement.module), name)
            elif isinstance(statement, ast.ImportFrom):
                (alias,) = (it for it in statement.names if name == (it.asname or it.name))
                imports.add(f"from {statement.module} import {ast.unparse(alias)}")
            elif isinstance(statement, ast.Import):
                imports.add(ast.unparse(statement))
            else:
                for needed in _needed_by(source := ast.unparse(statement)):  # first, as a default is evaluated at once
                    carry(module, needed)
                definitions.append(source)

    standalone = [f"{_STANDALONE}.{file.stem}" for file in sorted(file_of(_STANDALONE).with_suffix("").glob("*.py"))]
    homes = {
        name: module
        for module in (*standalone, *modules)
        for statement in _statements(module)
        for name in (() if isinstance(statement, _IMPORTS) else bound_by(statement))
    }
    for name in _needed_by(code):
        if name in homes:
            carry(homes[name], name)
        elif name in sys.stdlib_module_names:
            imports.add(f"import {name}")
    return imports, [*dict.fromkeys(definitions)]
