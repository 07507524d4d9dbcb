"""Caches numba kernels so that a run which compiles them and one which loads them round alike.

numba links a copy of every callee into its caller and optimises it again, and under any `fastmath`
flag the copies may round differently: a * a + b * b can fuse either product. The copies share a
name, and the first one loaded serves all callers. That is the callee's own in a run that compiles,
and some caller's in a run that reads the cache.
"""

from functools import cache, partial
from typing import Any

import numba
from llvmlite.binding import Linkage
from numba.core.compiler import Compiler


class _OwnCopies(Compiler):
    """Makes a function's copies of its callees private, so that it runs the code that is cached."""

    def compile_extra(self, func: Any) -> Any:
        library = self.state.targetctx.codegen().create_library(func.__qualname__)
        library.enable_object_caching()
        self.state.library = library
        # numba has no public hook between optimising and loading. Without this one, all that is
        # lost is the agreement in the last bit, and tests/test_compiling.py says so.
        if load := getattr(library, "_finalize_final_module", None):

            def load_privately() -> None:
                for function in library.get_defined_functions():
                    if function.linkage == Linkage.linkonce_odr:
                        function.linkage = Linkage.internal
                load()

            library._finalize_final_module = load_privately
        return super().compile_extra(func)


cached_kernel: Any = partial(numba.njit, cache=True, pipeline_class=_OwnCopies)


def function_pointer(function: Any, *example: Any) -> Any:
    """The function, compiled for arguments like those, as a value to pass to a kernel.

    That kernel then serves every function of the same signature. It also compiles far sooner,
    because it holds no copy of this one to optimise again.
    """
    return _pointer(function, tuple(map(numba.typeof, example)))


@cache
def _pointer(function: Any, types: tuple[Any, ...]) -> Any:
    dispatcher = cached_kernel(fastmath={"contract"}, error_model="numpy")(function)
    dispatcher.compile(types)
    return numba.types.CompileResultWAP(dispatcher.overloads[types])
