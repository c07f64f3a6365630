"""Numba kernels, compiled at first use and cached on disk. Importing this module does not import Numba.

A kernel and its helpers stay plain Python functions, so that a process with one query can interpret them.
"""

import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path
from typing import Annotated, Any, cast

import numpy as np
from xxhash import xxh3_64_hexdigest
lazy import numba
lazy from numba.extending import register_jitable
lazy from platformdirs import user_cache_path

Int16Array = Annotated[np.ndarray, np.int16]
Int32Array = Annotated[np.ndarray, np.int32]
Int64Array = Annotated[np.ndarray, np.int64]
Float32Array = Annotated[np.ndarray, np.float32]
Float64Array = Annotated[np.ndarray, np.float64]
BoolArray = Annotated[np.ndarray, np.bool_]

_KERNEL_PACKAGES = (
    "tagspark.model.words",
    "tagspark.model.photos",
    "tagspark.model.tables",
    "tagspark.scoring.ranked",
)
_OPTIONS: dict[str, Any] = {"error_model": "numpy"}
_is_interpreted = ContextVar("is_interpreted", default=False)
_unregistered_helpers: list[tuple[Callable, bool]] = []
_dispatchers: dict[Callable, Callable] = {}
_compiler_lock = threading.Lock()


def kernel_helper[Function: Callable](function: Function) -> Function:
    """Let kernels call `function`."""
    _unregistered_helpers.append((function, True))
    return function


def scalar_helper[Function: Callable](function: Function) -> Function:
    """Like `kernel_helper`, for a function that neither allocates nor returns an array.

    It needs no reference counting, which would cost more than many a helper's own work.
    """
    _unregistered_helpers.append((function, False))
    return function


def kernel[Function: Callable](function: Function) -> Function:
    """Compile `function`, which then runs without the GIL."""

    @wraps(function)
    def call(*arguments: Any) -> Any:
        if not is_interpreted():
            return (_dispatchers.get(function) or _compile_kernel(function))(*arguments)
        with np.errstate(all="ignore"):  # Hashes overflow by design.
            return function(*arguments)

    return cast(Function, call)


@contextmanager
def interpret_kernels(is_enabled: bool = True) -> Iterator[None]:
    """Run kernels uncompiled. For one query, that takes less time than importing Numba."""
    with _is_interpreted.set(is_enabled):  # type: ignore[attr-defined]
        yield


def is_interpreted() -> bool:
    return _is_interpreted.get()


def conform_arrays[Record: tuple](record: Record) -> Record:
    """Return a named tuple with its arrays read-only, contiguous and of their annotated dtypes.

    Numba would compile a kernel again for any other combination.
    """
    values = list(record)
    for index, dtype in _get_dtypes(type(record)):
        values[index] = np.ascontiguousarray(values[index], dtype).view()
        values[index].setflags(False)
    return type(record)(*values)


def get_cache_directory() -> Path:
    return Path(os.environ.get("TAGSPARK_CACHE") or user_cache_path("tagspark"))


class CacheLocator:
    """Numba's locator protocol.

    Numba's own locators miss a change in a helper's file, and key a zipped package by its path, which is new
    in each Spark session. This one keys a kernel by the source of every module that it can reach.
    """

    def __init__(self, function: Callable, _: str) -> None:
        modules = sorted(_find_modules(function.__module__, set()))
        sources = "".join(sys.modules[name].__loader__.get_source(name) for name in modules)  # type: ignore[union-attr]
        self._digest = xxh3_64_hexdigest(f"{numba.__version__}{sources}".encode())

    @classmethod
    def from_function(cls, function: Callable, path: str) -> CacheLocator:
        return cls(function, path)

    def get_cache_path(self) -> str:
        return str(get_cache_directory() / "kernels" / self._digest)

    def ensure_cache_path(self) -> None:
        Path(self.get_cache_path()).mkdir(parents=True, exist_ok=True)

    def get_source_stamp(self) -> str:
        return self._digest

    def get_disambiguator(self) -> str:
        return "0"


def _compile_kernel(function: Callable) -> Callable:
    with _compiler_lock:
        if function in _dispatchers:
            return _dispatchers[function]
        while _unregistered_helpers:
            helper, allocates = _unregistered_helpers.pop()
            register_jitable(_nrt=allocates, **_OPTIONS)(helper)
        dispatcher, locator = numba.njit(nogil=True, **_OPTIONS)(function), CacheLocator(function, "")
        with suppress(OSError):
            locator.ensure_cache_path()
        if os.access(locator.get_cache_path(), os.W_OK):
            config: Any = numba.config
            other_locators, config.CACHE_LOCATOR_CLASSES = (
                config.CACHE_LOCATOR_CLASSES,
                f"{__name__}.CacheLocator",
            )
            dispatcher.enable_caching()
            config.CACHE_LOCATOR_CLASSES = other_locators
        _dispatchers[function] = dispatcher
        return dispatcher


@cache
def _get_dtypes(record_type: type) -> list[tuple[int, type]]:
    annotations = enumerate(inspect.get_annotations(record_type).values())
    return [(index, kind.__metadata__[0]) for index, kind in annotations if hasattr(kind, "__metadata__")]


def _find_modules(name: str, found: set[str]) -> set[str]:
    """Return `name`, and the modules with kernel code from which it imports, transitively."""
    found.add(name)
    for value in list(vars(sys.modules[name]).values()):
        module = value.__module__ if inspect.isfunction(value) or inspect.isclass(value) else ""
        if module not in found and module.startswith(_KERNEL_PACKAGES):
            _find_modules(module, found)
    return found
