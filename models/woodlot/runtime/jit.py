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
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from llvmlite import ir
from numba.core import compiler, compiler_machinery, lowering, typed_passes
from numba.extending import overload

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = Path(__file__).parents[1]
_COMPILES = re.compile(rb"from (numba|woodlot.runtime.jit)")
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and cache it on disk where that is possible."""
    compiled = numba.njit(**_OPTIONS)(function)
    folder = _cache_folder(Path(inspect.getfile(function)).parent)
    if folder is not None:
        configured, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            compiled.enable_caching()
        finally:
            numba.config.CACHE_DIR = configured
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
    or constant. Those come from the same folder, or from the compiled modules of `trees`.
    """
    shared = [path for path in _PACKAGE.glob("trees/*.py") if _COMPILES.search(path.read_bytes())]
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
