"""A run that compiles the kernels and a run that loads them must run the same machine code."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba.core import caching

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
    assert re.search("define private .*callee", code)
    assert "define linkonce_odr" not in code


def test_other_numba_code_never_calls_a_copy_whose_arguments_were_optimised():
    script = """if True:
        import numba
        from bica.matrices import entry_point, kernel

        @kernel
        def callee(fixed, x):
            for _ in range(int(x)):  # too long for LLVM to inline
                print(x, x + 1, x + 2, x + 3, x + 4, x + 5)
            return fixed + x

        first = entry_point(lambda x: callee(1.0, x) + callee(1.0, x / 2), cache=False)
        second = numba.njit(lambda y, x: callee(y, x) + callee(y, x / 2))
        print(first(0.5), second(10.0, 0.5))
    """
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"2.75", b"20.75"]


def test_an_inner_kernel_has_no_machine_code_but_its_callers():
    @kernel
    def callee(x):
        return 3 * x

    assert cached_kernel(lambda x: callee(x) + 1, cache=False)(2.0) == 7
    assert "define" not in callee.inspect_llvm(callee.signatures[0])


def test_no_module_with_fastmath_caches_its_kernels_another_way():
    for path in Path(bica.__file__).parent.rglob("*.py"):
        source = path.read_text()
        if path.name != "compiling.py" and re.search("fastmath|import .*kernel", source):
            assert "cache=True" not in source, path


def test_a_change_to_an_inner_kernel_or_a_constant_reaches_the_cached_entry_point(tmp_path):
    package = tmp_path / "bica"
    (package / "model").mkdir(parents=True)
    (package / "__init__.py").touch()
    shutil.copy(Path(bica.__file__).with_name("compiling.py"), package)
    (package / "model" / "inner.py").write_text(
        "import numba\nfrom bica.model import sizes\nstep = numba.njit(lambda x: x + sizes.STEP)"
    )
    (package / "outer.py").write_text(
        "from bica.compiling import cached_kernel\nfrom bica.model.inner import step\n"
        "@cached_kernel\ndef run(x):\n    return step(x)\n"
        "print(run(1), len(run.stats.cache_hits))"
    )

    def result_and_hits(step):
        (package / "model" / "sizes.py").write_text(f"STEP = {step}")
        command = [sys.executable, "-B", "-m", "bica.outer"]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert [*map(result_and_hits, [1, 1, 2])] == [["2", "0"], ["2", "1"], ["3", "0"]]
    assert len([*tmp_path.rglob("*.nbi")]) == 1


def test_a_kernel_runs_where_no_cache_can_be_written(monkeypatch):
    def refuse(locator):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    with pytest.warns(UserWarning, match="NUMBA_CACHE_DIR"):
        assert cached_kernel(lambda x: x + 1)(1) == 2
