"""A run that compiles the kernels and a run that loads them must run the same machine code."""

import re
from pathlib import Path

import bica
from bica.compiling import cached_kernel
from bica.matrices import kernel


def test_a_cached_kernel_shares_no_callee_with_another():
    @kernel
    def callee(x):
        for _ in range(int(x)):  # too long for LLVM to inline
            print(x, x + 1, x + 2, x + 3, x + 4, x + 5)
        return x

    @cached_kernel(cache=False)
    def caller(x):
        return callee(x) + callee(x / 2)

    assert caller(0.5) == 0.75
    code = caller.inspect_llvm(caller.signatures[0])
    assert re.search("define internal .*callee", code)
    assert "define linkonce_odr" not in code


def test_no_module_with_fastmath_caches_its_kernels_another_way():
    for path in Path(bica.__file__).parent.rglob("*.py"):
        source = path.read_text()
        if path.name != "compiling.py" and re.search("fastmath|import .*kernel", source):
            assert "cache=True" not in source, path
