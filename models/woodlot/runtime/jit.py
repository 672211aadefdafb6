"""How kernels are compiled and cached.

Kernels are serial and release the GIL; `woodlot.runtime.threads` runs them side by side. Numba's
own parallel layers abort when two threads enter them, or die after a fork.

Kernels never allocate: Python hands them every array. That lets us compile without Numba's
reference counting, whose atomic updates would otherwise dominate the work on small tree nodes.
Nothing checks bounds, so whatever comes from outside is checked before a kernel sees it.
"""

import functools
import hashlib
import inspect
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import compiler, compiler_machinery, lowering, typed_passes
from numba.extending import intrinsic, overload

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parents[1]
_COMPILES = re.compile(rb"from (numba|woodlot.runtime.jit)")
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_CACHE_DIR_LOCK = threading.Lock()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk where that is possible."""
    compiled = numba.njit(**_OPTIONS)(function)
    with _cache_for(function) as can_cache:
        if can_cache:
            compiled.enable_caching()
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Compile a function that only kernels call, into each of its callers."""
    compiled = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    return cast(Function, compiled)


def inline_rolled(function: Function) -> Function:
    """Like `inline`, for loops that mostly run a few times, which unrolling only slows.

    The CART grower then compiles in two thirds of the time.
    """
    options = {"forceinline": True, "no_cpython_wrapper": True, **_OPTIONS}
    return cast(Function, numba.njit(pipeline_class=_RolledCompiler, **options)(function))


def inline_for(
    first_type: type, variant_of: Callable[..., Any] | None = None
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Like `inline`, for calls whose first argument is a given kind of named tuple.

    A variant for another kind is compiled only into the kernels that meet that kind.
    """

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        def choose(first: Any, *others: Any) -> Callable[..., Any] | None:
            return function if first.instance_class is first_type else None

        options = {"forceinline": True, **_OPTIONS}
        overload(variant_of or function, jit_options=options, strict=False)(choose)
        return function

    return register


def function_pointer(function: Callable[..., None], signature: Any) -> int:
    """Compile a function on first use, and return the address at which kernels can call it.

    An address is a plain integer, so a kernel that takes one is compiled once for all functions.
    Numba's own function arguments cost 25 microseconds a call, and defeat its disk cache.
    """
    return int(_c_function(function, signature).address)


def pointer_caller(signature: Any) -> Callable[[int, tuple[Any, ...]], None]:
    """Make `call(address, arguments)`, by which a kernel calls a `function_pointer`."""

    def call(_: Any, address: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
            members = [builder.extract_value(values[1], at) for at in range(len(signature.args))]
            result_type = context.get_value_type(signature.return_type)
            function_type = ir.FunctionType(result_type, [member.type for member in members])
            builder.call(builder.inttoptr(values[0], function_type.as_pointer()), members)

        return numba.void(numba.intp, numba.types.Tuple(signature.args)), emit

    return cast(Callable[[int, tuple[Any, ...]], None], intrinsic(call))


@functools.cache
def _c_function(function: Callable[..., None], signature: Any) -> Any:
    with _cache_for(function) as can_cache:
        return numba.cfunc(signature, cache=can_cache, error_model="numpy", _nrt=False)(function)


@contextmanager
def _cache_for(function: Callable[..., Any]) -> Iterator[bool]:
    """Point Numba at a function's cache folder. Yields False if no folder is writable."""
    with _CACHE_DIR_LOCK:
        folder = _cache_folder(Path(inspect.getfile(function)).parent)
        configured, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder or "")
        try:
            yield folder is not None
        finally:
            numba.config.CACHE_DIR = configured


class _RolledLower(lowering.Lower):  # type: ignore[misc]
    def post_lower(self) -> None:
        """LLVM heeds the hint on the branches that close loops. It must refer to itself."""
        super().post_lower()
        setting = self.module.add_metadata(["llvm.loop.unroll.runtime.disable"])
        hint = self.module.add_metadata([setting])
        hint.operands = (hint, setting)
        for block in self.function.blocks:
            if isinstance(block.terminator, ir.Branch):
                block.terminator.set_metadata("llvm.loop", hint)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _RolledLowering(typed_passes.NativeLowering):  # type: ignore[misc]
    _name, lowering_class = "rolled_lowering", _RolledLower


class _RolledCompiler(compiler.Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> Any:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [
            (_RolledLowering if step is typed_passes.NativeLowering else step, description)
            for step, description in pipeline.passes
        ]
        return [pipeline]


@functools.cache
def _cache_folder(subpackage: Path) -> Path | None:
    """A writable folder named after all the source that a subpackage's kernels can hold.

    Numba warnings a change in a kernel's own file only, and would keep another file's stale helper
    or constant. Those come from the same folder, from the compiled modules of `trees`,
    or from `objectives/compiled.py`.
    """
    shared = [path for path in _PACKAGE.glob("trees/*.py") if _COMPILES.search(path.read_bytes())]
    shared.append(_PACKAGE / "objectives/compiled.py")
    fingerprint = hashlib.sha256()
    for path in sorted({Path(__file__), *shared, *subpackage.glob("*.py")}):
        fingerprint.update(path.read_bytes())
    user_cache = Path(os.path.expanduser("~/.cache/woodlot"))  # noqa: PTH111 (never raises)
    for root in (numba.config.CACHE_DIR, _PACKAGE / "__pycache__", user_cache):
        if not root:
            continue
        folder = Path(root, f"kernels-{fingerprint.hexdigest()[:16]}")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError:
            continue
        if os.access(folder, os.W_OK):
            return folder
    return None
