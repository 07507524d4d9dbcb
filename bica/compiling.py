"""Compiles and caches numba kernels, so that a run which loads them is the same as the first.

numba keys its cache on the entry point's own file, although the cached code includes kernels and
constants from other files, and pip leaves the cache in place at an upgrade. So the cache's file
names here carry a digest of every module of bica that the entry point's file imports.

numba also links a copy of every callee into its caller and optimises it again, and under any
`fastmath` flag the copies may round differently: a * a + b * b can fuse either product. The copies
share a name, and the first one loaded serves all callers. That is the callee's own in a run that
compiles, and some caller's in a run that reads the cache.
"""

import hashlib
import inspect
import re
import warnings
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from llvmlite.binding import Linkage, create_new_module_pass_manager
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import intrinsic

_PACKAGE = Path(__file__).parent
_IMPORT = re.compile(rb"^ *(?:from|import) bica\b([\w.]*)(?: import (\([^)]*|.*))?", re.MULTILINE)


# numba has no public hooks between linking, optimising and loading. If it renames the methods that
# these libraries override, they act as its own do, and tests/test_compiling.py says so.
class _Library(JITCodeLibrary):
    """Optimises a function once, together with private copies of its callees."""

    def _optimize_functions(self, ll_module: Any) -> None:
        """The module's passes include those of each function."""
        ll_module.data_layout = self._final_module.data_layout

    def _optimize_final_module(self) -> None:
        for function in self.get_defined_functions():
            if function.linkage == Linkage.linkonce_odr:
                # An internal copy would keep its symbol, by which other code could find it,
                # although the optimiser may have changed its arguments.
                function.linkage = Linkage.private
        super()._optimize_final_module()


class _InnerLibrary(_Library):
    """Hands its code to callers as it is, and drops its own copy, which nothing would run."""

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # which numba keeps
        for function in self.get_defined_functions():
            function.linkage = Linkage.internal
        passes = create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, self._codegen._pass_builder())


class Pipeline(Compiler):
    """A function that Python cannot call is compiled only as a part of its callers."""

    def compile_extra(self, func: Any) -> Any:
        kind = _InnerLibrary if self.state.flags.no_cpython_wrapper else _Library
        self.state.library = kind(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


@cache
def _imported_files(path: Path) -> list[Path]:
    """The files of bica that the import statements in one file name."""
    files = []
    for module, names in _IMPORT.findall(path.read_bytes()):
        home = _PACKAGE.joinpath(*module.decode().split("."))
        files += [home.with_suffix(".py"), home / "__init__.py"]
        files += [home / f"{name}.py" for name in re.findall(r"\w+", names.decode())]
    return [file for file in files if file.is_file()]


@cache
def _digest(path: Path) -> str:
    """Of that file and all that it imports from bica, directly or not."""
    files = [path]
    for file in files:
        files += [other for other in dict.fromkeys(_imported_files(file)) if other not in files]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


class _NamedBySources(CompileResultCacheImpl):
    def __init__(self, function: Any) -> None:
        path = Path(inspect.getfile(function))
        # The digest is in the name because numba unpickles an index before it checks its age,
        # which fails if an upgrade has renamed a class in some signature.
        self.digest = _digest(path if path.is_file() else Path(__file__))
        super().__init__(function)

    def get_filename_base(self, fullname: str, abiflags: str) -> str:
        return f"{super().get_filename_base(fullname, abiflags)}.{self.digest}"


class _SourceCache(FunctionCache):
    _impl_class = _NamedBySources

    def save_overload(self, sig: Any, data: Any) -> None:
        """Also deletes the code that was cached for other versions of the sources."""
        super().save_overload(sig, data)
        kernel = self._impl.filename_base.removesuffix(self._impl.digest)
        for file in Path(self.cache_path).glob(f"{kernel}*nb[ic]"):
            if self._impl.digest not in file.name:
                file.unlink(missing_ok=True)


def cached_kernel(function: Any = None, /, *, cache: bool = True, **options: Any) -> Any:
    """`numba.njit` with that cache. If there is nowhere to write one, each run compiles."""
    if function is None:
        return partial(cached_kernel, cache=cache, **options)
    dispatcher: Any = numba.njit(pipeline_class=Pipeline, **options)(function)
    if cache:
        try:
            dispatcher._cache = _SourceCache(function)
        except RuntimeError:  # how numba says that none of its folders is writable
            warnings.warn(
                "bica has nowhere to keep its compiled code, so every run will compile it again. "
                "Set NUMBA_CACHE_DIR to a folder that you can write to.",
                stacklevel=1,
            )
    return dispatcher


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


def _borrowed(_context: Any, value: Any) -> Any:
    """In a kernel: the same tuple of arrays, nested or not, but without their reference counts.

    numba changes the count of every array in a tuple, atomically, each time that it is passed on.
    That would add 7% to a small gradient's time. The arrays must be ones that the caller holds.
    """

    def uncounted(context: Any, builder: Any, kind: Any, held: Any) -> Any:
        if isinstance(kind, numba.types.Array):
            array = context.make_array(kind)(context, builder, held)
            array.meminfo = array.meminfo.type(None)
            return array._getvalue()
        parts: Any = kind if isinstance(kind, numba.types.BaseTuple) else ()
        for at, part in enumerate(parts):
            inner = uncounted(context, builder, part, builder.extract_value(held, at))
            held = builder.insert_value(held, inner, at)
        return held

    return value(value), lambda context, builder, _, given: uncounted(
        context, builder, value, *given
    )


borrowed: Any = intrinsic(_borrowed)
