"""Kernels that are built together stay their own."""

import importlib.util
import sysconfig
from concurrent.futures import ThreadPoolExecutor

from torch._inductor import cpp_builder

from compile_suite.caches.pool import KernelPool
from compile_suite.inductor.pooling import built_in_pool

KERNEL = """
#include <Python.h>
extern "C" long kernel() {{ return {}; }}
static PyModuleDef py_module = {{PyModuleDef_HEAD_INIT, "kernel"}};
PyMODINIT_FUNC PyInit_kernel(void) {{
    PyObject* module = PyModule_Create(&py_module);
    PyModule_AddIntConstant(module, "value", kernel());
    return module;
}}
"""


def built(folder, *kernels):
    """The value that each library gives, or None for one that must be built alone; and the calls of the compiler."""
    pool, calls = KernelPool(folder), []

    def run(command, cwd):
        calls.append(command)
        cpp_builder.run_compile_cmd(command, cwd)

    def build(member):
        value, *flags = kernels[member].split()
        source, target = folder / f"k{member}.cpp", folder / f"k{member}.so"
        source.write_text(KERNEL.format(value))
        words = ["g++", str(source), "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}", "-o", str(target)]
        library = built_in_pool(pool, [*words, *flags], source, target, run)
        pool.leave(member)
        if not library:
            return None
        target.write_bytes(library)
        return importlib.util.module_from_spec(importlib.util.spec_from_file_location("kernel", target)).value

    for member in range(len(kernels)):
        pool.join(member)
    with ThreadPoolExecutor(len(kernels)) as threads:
        return [*threads.map(build, range(len(kernels)))], len(calls)


def test_one_call_gives_each_its_own_kernel(tmp_path):
    assert built(tmp_path, "11", "22", "33") == ([11, 22, 33], 1)


def test_an_error_in_one_leaves_each_to_be_built_alone(tmp_path):
    assert built(tmp_path, "11", "undeclared", "33") == ([None] * 3, 1)


def test_other_flags_are_not_mixed(tmp_path):
    assert built(tmp_path, "N -DN=1", "N -DN=2", "N+10 -DN=1", "N+10 -DN=2") == ([1, 2, 11, 12], 2)
