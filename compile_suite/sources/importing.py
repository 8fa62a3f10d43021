"""Imports a user's file in a child process, as pytest or ``python FILE.py`` would."""

from __future__ import annotations

import ast
import contextlib
import importlib
import importlib.machinery
import importlib.util
import os
import sys
import traceback
from collections.abc import Iterator
from types import CodeType, ModuleType

from compile_suite.files.places import is_harness
from compile_suite.files.secrets import known_secrets, masked, watching_variables
from compile_suite.model import Refusal

_UNPICKLER = os.path.join("torch", "serialization.py")


class _Loader(importlib.machinery.SourceFileLoader):
    """Always reads the source: a ``.pyc`` would hide an edit made within the same second."""

    rewrite_asserts = False

    def get_code(self, fullname: str) -> CodeType:
        source = self.get_data(self.path)
        tree = ast.parse(source, self.path)
        if self.rewrite_asserts:  # so that a failed assert gets pytest's explanation
            from _pytest.assertion.rewrite import rewrite_asserts

            rewrite_asserts(tree, source, self.path)
        return compile(tree, self.path, "exec", dont_inherit=True)


def import_file(name: str, file: str, rewrite_asserts: bool = False) -> ModuleType:
    if package := name.rpartition(".")[0]:
        with contextlib.suppress(ImportError):  # pytest's importlib mode makes up packages
            importlib.import_module(package)
    if getattr(sys.modules.get(name), "__file__", None) != file:
        loader = _Loader(name, file)
        loader.rewrite_asserts = rewrite_asserts
        spec = importlib.util.spec_from_file_location(name, file, loader=loader)
        assert spec
        sys.modules[name] = importlib.util.module_from_spec(spec)
        loader.exec_module(sys.modules[name])
    return sys.modules[name]


@contextlib.contextmanager
def refusing(action: str) -> Iterator[None]:
    """Turn whatever the user's code raises into one line that names the cause and the place."""
    try:
        with watching_variables():
            yield
    except SystemExit as error:
        raise Refusal(f"{action} calls sys.exit({error.code!r})") from None
    except SyntaxError as error:
        raise Refusal(f"{error.filename}:{error.lineno}: SyntaxError: {error.msg}") from None
    except Exception as error:
        plumbing = ("<frozen", importlib.__path__[0], ast.__file__)
        frames = [
            frame
            for frame in traceback.extract_tb(error.__traceback__)
            if not (
                frame.filename.startswith(plumbing) or frame.filename.endswith(_UNPICKLER) or is_harness(frame.filename)
            )
        ]
        place = f" ({frames[0].filename}:{frames[0].lineno})" if frames else ""
        first_line = masked(str(error).partition("\n")[0], known_secrets(sys.argv[1:]))
        raise Refusal(f"{action} raises {type(error).__name__}: {first_line}{place}") from None


@contextlib.contextmanager
def restoring(number: int) -> Iterator[None]:
    """Around the loading of a recorded call, in a run."""
    from compile_suite.standalone.run import Invalid

    try:
        with refusing(f"restoring call {number}"):
            yield
    except Refusal as refusal:
        raise Invalid(str(refusal), number, uncheckable=True) from None
