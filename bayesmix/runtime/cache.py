"""The disk cache of machine code, which has one file for each function and signature.

A file is named by a fingerprint of all that went into its code, so it is never stale, and several
processes can fill one cache. A file that cannot be read or written costs only a compilation.
"""

import hashlib
import os
import pickle
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from inspect import unwrap
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
from numba.core import config, serialize, types
from numba.core.registry import cpu_target
from numba.misc.appdirs import AppDirs

_RUNTIME = Path(__file__).parent
# The modules that decide what code any function compiles to.
_COMPILER = "cache", "compiled", "compiler", "lanes", "linking", "products", "scratch"


def digest(*parts: Any) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@cache
def _toolchain() -> str:
    sources = [(_RUNTIME / f"{name}.py").read_bytes() for name in _COMPILER]
    options = config.BOUNDSCHECK, int(config.OPT), config.LOOP_VECTORIZE, config.SLP_VECTORIZE
    versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
    return digest(sources, options, versions, cpu_target.target_context.codegen().magic_tuple())


def _names(code: CodeType) -> list[str]:
    nested = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return sorted({*code.co_names}.union(*nested))


@cache
def _body(function: FunctionType) -> str:
    """A hash of a function's bytecode and of the globals that it reads."""
    names = _names(function.__code__)
    read = [function.__globals__.get(name) for name in names]
    read += [vars(module).get(name) for module in read if isinstance(module, ModuleType) for name in names]
    read += [cell.cell_contents for cell in function.__closure__ or ()]
    return digest(*map(_described, [function.__code__, function.__defaults__, *read]))


def _described(value: Any) -> Any:
    """What compiled code takes from a value. Of a function that it only calls, that is the name."""
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, value.co_varnames, *map(_described, value.co_consts)
    if isinstance(value, tuple | list):
        return tuple(map(_described, value))
    if isinstance(value, types.BaseTuple):
        named = _described(value.instance_class) if isinstance(value, types.BaseNamedTuple) else None
        return named, *map(_described, value)
    if isinstance(value, type) and hasattr(value, "_fields"):
        members = (getattr(value, name) for name in dir(value))
        pasted = [_described(member) for member in members if hasattr(member, "is_inlined")]
        return value.__module__, value.__name__, value._fields, pasted
    if hasattr(value, "is_inlined"):
        return _body(unwrap(value))
    if hasattr(value, "__name__"):
        return getattr(value, "__module__", None), value.__name__
    return value.tolist() if hasattr(value, "tolist") else repr(value)


def fingerprint(function: Any, kinds: tuple[Any, ...]) -> str:
    """A name for the machine code of `function` on arguments of the numba types `kinds`."""
    name = f"{function.__module__}.{function.__name__}"
    return f"{name}-{digest(_toolchain(), _body(function), _described(kinds))}"


def _folders() -> list[Path]:
    if config.CACHE_DIR:
        return [Path(config.CACHE_DIR, "bayesmix")]
    return [_RUNTIME / "__pycache__", Path(AppDirs("numba", False).user_cache_dir, "bayesmix")]


@cache
def writable_folder() -> Path | None:
    """Where new machine code goes: `NUMBA_CACHE_DIR`, else the package, else the user's cache."""
    for folder in _folders():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                return folder
    return None


def read(name: str) -> Any:
    """What `write` stored under this name, or None if it is absent or damaged."""
    for folder in _folders():
        with suppress(OSError):
            content = (folder / f"{name}.nbc").read_bytes()
            if len(content) > 4 and zlib.crc32(content[4:]).to_bytes(4) == content[:4]:
                with suppress(ImportError, AttributeError):  # A class that it names has gone.
                    return pickle.loads(content[4:])
    return None


def write(name: str, value: Any) -> None:
    if (folder := writable_folder()) is not None:
        content, unfinished = serialize.dumps(value), folder / f"{name}.{os.getpid()}"
        with suppress(OSError):
            unfinished.write_bytes(zlib.crc32(content).to_bytes(4) + content)
            unfinished.replace(folder / f"{name}.nbc")


@contextmanager
def claimed(name: str) -> Iterator[None]:
    """Wait for any other process that is compiling this entry, and keep others waiting meanwhile."""
    from filelock import FileLock

    with ExitStack() as stack:
        if (folder := writable_folder()) is not None:
            with suppress(OSError, NotImplementedError):
                stack.enter_context(FileLock(folder / f"{name}.lock"))
        yield
