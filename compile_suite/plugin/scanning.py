"""Tells from its text whether a file makes scenarios. Importing each file to find out would run the user's scripts."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

_PLAIN_DECORATOR = re.compile(rb"^\s*@(compile_suite\.)?scenario\b", re.MULTILINE)
_OURS = {"compile_suite": {"scenario", "authoring.scenario"}, "compile_suite.authoring": {"scenario"}}
_MOST_HOPS = 4  # from a file, through the user's modules, to this package


def plainly_defines_scenario(path: Path) -> bool:
    return bool(_PLAIN_DECORATOR.search(path.read_bytes()))


class Scanner:
    """A *maker* is a dotted name that leads to ``scenario``: an alias, a preset such as ``scenario(timeout=60)``, or a
    function that uses a maker. A file makes scenarios if it decorates with a maker or calls one.
    """

    def __init__(self, roots: Sequence[Path]) -> None:
        self._roots = roots
        self._exported: dict[tuple[Path, int], set[str]] = {}

    def defines_scenario(self, path: Path) -> bool:
        if plainly_defines_scenario(path):
            return True
        if (tree := _parse(path)) is None:
            return b"compile_suite" in path.read_bytes()  # pytest then shows the syntax error
        makers = self._makers(path, tree, _MOST_HOPS)
        return bool(makers) and any(ast.unparse(used) in makers for used in _applied(tree))

    def _makers(self, path: Path, tree: ast.Module, hops: int) -> set[str]:
        makers = {name for node in ast.walk(tree) for name in self._imported(path, node, hops)}
        for statement in tree.body if makers else ():
            if isinstance(statement, ast.FunctionDef) and _mentions(statement.body, makers):
                makers.add(statement.name)
            elif isinstance(statement, (ast.Assign, ast.AnnAssign)) and _mentions([statement], makers):
                targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
                makers.update(map(ast.unparse, targets))
        return makers

    def _imported(self, path: Path, node: ast.AST, hops: int) -> Iterator[str]:
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from (f"{alias.asname or alias.name}.{n}" for n in self._exports(path, alias.name, 0, hops))
        elif isinstance(node, ast.ImportFrom):
            exports = self._exports(path, node.module or "", node.level, hops)
            for alias in node.names:
                bound, submodule = alias.asname or alias.name, f"{node.module or ''}.{alias.name}".lstrip(".")
                if alias.name == "*":
                    yield from exports
                elif alias.name in exports:
                    yield bound
                else:
                    yield from (f"{bound}.{name}" for name in self._exports(path, submodule, node.level, hops))

    def _exports(self, importer: Path, module: str, level: int, hops: int) -> set[str]:
        if not level and module.partition(".")[0] == "compile_suite":
            return _OURS.get(module, set())
        if not hops:
            return set()
        above = [folder for folder in importer.parents if any(map(folder.is_relative_to, self._roots))]
        for folder in importer.parents[level - 1 : level] if level else (importer.parent, *above, *self._roots):
            stem = folder.joinpath(*module.split("."))
            for file in (stem / "__init__.py", Path(f"{stem}.py")):
                if (file, hops) not in self._exported:
                    self._exported[file, hops] = self._read_exports(file, hops - 1)
                if self._exported[file, hops]:
                    return self._exported[file, hops]
        return set()

    def _read_exports(self, file: Path, hops: int) -> set[str]:
        try:
            tree = _parse(file)
        except OSError:
            return set()
        return self._makers(file, tree, hops) if tree else set()


def _parse(path: Path) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of files that may have nothing to do with the run
            return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError, RecursionError):
        return None


def _mentions(statements: Sequence[ast.stmt], names: set[str]) -> bool:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return any(isinstance(node, (ast.Name, ast.Attribute)) and ast.unparse(node) in names for node in nodes)


def _applied(tree: ast.Module) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        applied = [node.func] if isinstance(node, ast.Call) else getattr(node, "decorator_list", ())
        yield from (used for used in applied if isinstance(used, (ast.Name, ast.Attribute)))
