"""Decorators that compile kernels with Numba, and the disk cache of the compiled code.

A kernel is serial and releases the GIL, and `threads.run_all` runs kernels in parallel. Numba's
own threading layers are not used: they abort when two threads enter them, or die after a fork.

A kernel never allocates, so Python passes in every array. That allows compiling without Numba's
reference counting, whose atomic updates make a forest's fit 3 to 6 times slower.

A kernel checks no bounds, so outside data is validated before a kernel sees it. To debug one, set
`NUMBA_BOUNDSCHECK=1`. With `NUMBA_DISABLE_JIT=1` kernels run as plain Python, except those that
use `trees.simd`, which has no Python implementation.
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
from numba.extending import intrinsic, is_jitted, overload

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_CACHE_DIR_LOCK = threading.Lock()
_PACKAGE = Path(__file__).parents[1]
_USES_NUMBA = re.compile(rb"^from (numba|woodlot\.runtime\.jit)\b", re.MULTILINE)
_IMPORTED_MODULE = re.compile(rb"^from woodlot\.([\w.]+) import", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile a function that Python or a kernel calls. It is cached if any folder is writable.

    A hot loop is best made a kernel of its own. Inlined into a large caller, it runs short of
    registers and takes up to 1.4 times as long.
    """
    # If `forceinline` is not given, Numba takes it from the first caller.
    compiled = numba.njit(forceinline=False, **_OPTIONS)(function)
    with _cache_for(function) as can_cache:
        if can_cache and is_jitted(compiled):
            compiled.enable_caching()
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Compile a helper that only kernels call, and inline it into each caller."""
    compiled = numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function)
    return cast(Function, compiled)


def inline_for(
    first_type: type, variant_of: Callable[..., Any] | None = None
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Like `inline`, with compile-time dispatch on the named tuple class of the first argument.

    `variant_of` adds the function as another overload of an existing helper. A kernel compiles
    only the overloads that its argument types select.
    """

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        def select(first: Any, *others: Any) -> Callable[..., Any] | None:
            return function if first.instance_class is first_type else None

        options = {"forceinline": True, **_OPTIONS}
        overload(variant_of or function, jit_options=options, strict=False)(select)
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
    """Point Numba at a function's cache folder. Yields False if no folder is writable.

    Numba has only a global cache folder, but reads it just once, when caching is enabled.
    """
    with _CACHE_DIR_LOCK:
        folder = _cache_folder(Path(inspect.getfile(function)).parent)
        configured, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder or "")
        try:
            yield folder is not None
        finally:
            numba.config.CACHE_DIR = configured


@functools.cache
def _cache_folder(source_folder: Path) -> Path | None:
    """A writable cache for a folder's kernels, named by a hash of all the source that they use.

    Numba only invalidates a kernel when the kernel's own file changes. It would keep a stale
    helper or constant from another file, and it ignores whether bounds checks are on.
    """
    fingerprint = hashlib.sha256(b"checked" if numba.config.BOUNDSCHECK else b"")
    for path in sorted(_kernel_sources(source_folder)):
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


def _kernel_sources(source_folder: Path) -> set[Path]:
    """The folder's files, and the modules using Numba that they import, directly or in a chain.

    A kernel may take helpers, constants and named tuples only from these. A test checks that.
    """
    sources = {Path(__file__), *source_folder.glob("*.py")}
    pending = list(sources)
    while pending:
        for module in _IMPORTED_MODULE.findall(pending.pop().read_bytes()):
            path = _PACKAGE.joinpath(*module.decode().split(".")).with_suffix(".py")
            if path not in sources and path.is_file() and _USES_NUMBA.search(path.read_bytes()):
                sources.add(path)
                pending.append(path)
    return sources
