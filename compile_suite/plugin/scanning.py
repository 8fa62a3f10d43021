"""Tells from its text whether a file makes scenarios. Importing each file to find out would run the user's scripts."""

from __future__ import annotations

import ast
import codecs
import functools
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

_PLAIN_DECORATOR = re.compile(rb"^\s*@(compile_suite\.)?scenario\b", re.MULTILINE)
_IMPORT = re.compile(rb"^[ \t]*(?:\w+: *)?((?:from +[\w.]+ +)?import\b *(?:\([^)]*\)|(?:.*\\\r?\n)*.*))", re.MULTILINE)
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
        self._exported: dict[tuple[Path, str, int, int], set[str]] = {}
        self._imports = functools.cache(_imports)
        self._known_makers = functools.cache(self._makers)

    def defines_scenario(self, path: Path) -> bool:
        if plainly_defines_scenario(path):
            return True
        if not (makers := self._makers(path, _MOST_HOPS)):
            return False
        tree = _parse(path.read_bytes())  # of a file that does not parse, pytest shows the error
        return tree is None or any(ast.unparse(used) in makers for used in _applied(tree))

    def _makers(self, path: Path, hops: int) -> set[str]:
        makers = {name for node in self._imports(path) for name in self._imported(path, node, hops)}
        tree = _parse(path.read_bytes()) if makers else None
        for statement in tree.body if tree else ():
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
        key = (importer.parent, module, level, hops)
        if key not in self._exported:
            file = self._file_of(importer, module, level)
            self._exported[key] = self._known_makers(file, hops - 1) if file else set()
        return self._exported[key]

    def _file_of(self, importer: Path, module: str, level: int) -> Path | None:
        """Looked for beside the importer, above it in the project, and on the user's path."""
        above = (folder for folder in importer.parents if any(map(folder.is_relative_to, self._roots)))
        for folder in importer.parents[level - 1 : level] if level else (importer.parent, *above, *self._roots):
            stem = os.path.join(folder, *module.split("."))
            for file in (f"{stem}/__init__.py", f"{stem}.py"):
                if os.access(file, os.R_OK) and os.path.isfile(file):
                    return Path(file)
        return None


def _imports(path: Path) -> list[ast.stmt]:
    """Most files have nothing to do with scenarios, and parsing each one whole would take ten times as long."""
    trees = map(_parse, _IMPORT.findall(path.read_bytes().removeprefix(codecs.BOM_UTF8)))
    return [statement for tree in trees if tree for statement in tree.body]


def _parse(source: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of files that may have nothing to do with the run
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _mentions(statements: Sequence[ast.stmt], names: set[str]) -> bool:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return any(isinstance(node, (ast.Name, ast.Attribute)) and ast.unparse(node) in names for node in nodes)


def _applied(tree: ast.Module) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        applied = [node.func] if isinstance(node, ast.Call) else getattr(node, "decorator_list", ())
        yield from (used for used in applied if isinstance(used, (ast.Name, ast.Attribute)))
