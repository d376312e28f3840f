"""A hash of all the state and code that a Python object draws on. docs/runs.md says what it sees.

It follows an object to its class, a class to its methods, and a function to its defaults, its closure, the
globals that it reads and the modules that it imports. Each function counts by its compiled code, which is
what really runs, and by the text of its file where it has one. Nothing is pickled: `__reduce_ex__` only
lists what an object is made of.
"""

import copyreg
import dis
import hashlib
import importlib
import inspect
import json
import logging
import os
import sys
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from uqdiff.support.devices import true_float32
from uqdiff.support.files import digest
from uqdiff.support.settings import implied
from uqdiff.support.user_code import FOUNDATIONS, is_ours, is_users, without_bytecode

log = logging.getLogger(__name__)

# These count by name alone, as they do for the built-in solvers. Other libraries count by their source.
_TRUSTED = sys.stdlib_module_names | FOUNDATIONS
_ARRAY_FILES = (".npy", ".npz", ".pt", ".pth", ".ckpt", ".safetensors", ".h5", ".mat")
_DATA_FILES = (*_ARRAY_FILES, ".json", ".yaml", ".yml")
_DEVICE_ROUNDING = 1e-5  # the share by which float32 on another device may change a sum of squares
# Stored fingerprints name uqdiff's classes as "module:name" of release 0.2. The keys are today's names.
# An `added` setting at its default is left out of a fingerprint, but these two were part of released ones.
_ADDED_IN_RELEASE_2 = {"pool", "finer"}
_RELEASED_CLASSES = json.loads(Path(__file__).with_name("released_classes.json").read_bytes())


def fingerprint(value: object, name: str) -> str:
    """Return a hash that changes whenever `value` could behave differently.

    If a part of it cannot be read, this warns about `name` and returns a hash that will never come again.
    """
    try:
        with without_bytecode():
            return _Walk().hash_of(value)
    except Exception as error:  # an object may refuse in any way
        log.warning("Not all of %s can be read (%r), so its draws are never reused.", name, error)
        return uuid.uuid4().hex[:16]


class _Walk:
    def __init__(self) -> None:
        # The objects are kept with their hashes, so that Python gives none of their ids to another.
        self._seen: dict[int, tuple[object, str]] = {}

    def hash_of(self, value: Any) -> str:
        if type(value) in (type(None), type(...), bool, int, float, complex, range):
            return repr(value)
        if type(value) is bytes:
            return digest(value)
        if type(value) is str or isinstance(value, Path):
            is_data = str(value).endswith(_DATA_FILES) and os.path.isfile(value)  # noqa: PTH113
            return digest(str(value), is_data and _file_hash(value))
        if id(value) not in self._seen:
            self._seen[id(value)] = value, f"cycle {len(self._seen)}"
            hashes = [self.hash_of(part) for part in _parts(value)]
            is_unordered = type(value) in (set, frozenset)
            self._seen[id(value)] = value, digest(sorted(hashes) if is_unordered else hashes)
        return self._seen[id(value)][1]


def _parts(value: Any) -> Iterable[object]:
    """List what `value` is made of."""
    if type(value) in (list, tuple, set, frozenset):
        return type(value).__name__, *value
    if type(value) in (dict, MappingProxyType):
        return "dict", *value.items()
    if isinstance(value, torch.Tensor):
        return _tensor_parts(value.detach().cpu())
    if type(value) in (np.ndarray, np.memmap) or isinstance(value, np.generic):
        return str(value.dtype), value.shape, value.tolist() if value.dtype.hasobject else value.tobytes()
    if isinstance(value, ModuleType):
        return _module_parts(value)
    if isinstance(value, type):
        return _class_parts(value)
    if isinstance(value, FunctionType):
        return _function_parts(value)
    if isinstance(value, CodeType):  # without its file name and line numbers, which differ between cells
        return value.co_code, value.co_consts, value.co_names, value.co_varnames, value.co_exceptiontable
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    if isinstance(value, property):
        return value.fget, value.fset
    if isinstance(value, cached_property):
        return (value.func,)
    if isinstance(value, weakref.ref):
        return (value(),)
    if isinstance(value, staticmethod | classmethod) or type(value).__name__ == "_lru_cache_wrapper":
        return (value.__wrapped__,)
    if inspect.isgetsetdescriptor(value):
        return (value.__qualname__,)
    if isinstance(value, torch.nn.Module):
        network = getattr(value, "_orig_mod", value)  # what torch.compile wrapped
        return type(network), _network_state(network)
    if type(value).__module__.startswith("diffusers.") and isinstance(value, dict):
        # A model's config lists the arguments that were left at their defaults, in a random order.
        return sorted(item for item in value.items() if item[0] != "_use_default_values")
    return _instance_parts(value)


def _tensor_parts(tensor: torch.Tensor) -> Iterable[object]:
    if tensor.layout != torch.strided:
        entries = tensor.to_sparse_coo().coalesce()
        return tuple(tensor.shape), entries.indices(), entries.values()
    flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.flatten())
    return str(tensor.dtype), tuple(tensor.shape), digest(flat.view(torch.uint8).numpy().tobytes())


def _network_state(network: Any) -> dict[str, Any]:
    """uqdiff's own models leave their caches out. Hooks are kept under serial numbers, which do not count."""
    state = network.__getstate__() if is_ours(network) else vars(network)
    return {
        name: list(v.values()) if "_hooks" in name and isinstance(v, dict) else v for name, v in state.items()
    }


def _instance_parts(value: Any) -> Iterator[object]:
    reducer = copyreg.dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if (newer := newer_defaults(value)) and len(reduced) > 2:
        reduced = tuple(_without(part, newer) if place == 2 else part for place, part in enumerate(reduced))
    yield type(value)
    for part in [reduced] if isinstance(reduced, str) else reduced:
        yield list(part) if isinstance(part, Iterator) else part
    if isinstance(reduced, str):  # a compiled function or a constant, known by its name
        yield _library(str(getattr(value, "__module__", None) or "builtins"))
    if _is_users_class(type(value)):  # its own __getstate__ may leave attributes out
        state = _without(object.__getstate__(value) or {}, newer)
        yield _without_library_caches(type(value), state) if isinstance(state, dict) else state


def newer_defaults(value: Any) -> set[str]:
    """Name the settings of `value` that came after release 0.2, and still give that release's behaviour."""
    return implied(value) - _ADDED_IN_RELEASE_2 if is_dataclass(value) else set()


def _without(state: Any, names: set[str]) -> Any:
    return {k: v for k, v in state.items() if k not in names} if names and isinstance(state, dict) else state


def _without_library_caches(cls: type, state: dict[str, Any]) -> dict[str, Any]:
    """Drop what a library's base class computes on demand, such as an operator's factorisation."""
    members = {name: inspect.getattr_static(cls, name, None) for name in state}
    caches = [
        name
        for name, m in members.items()
        if isinstance(m, cached_property) and not is_users(m.func.__globals__)
    ]
    return {name: value for name, value in state.items() if name not in caches}


def _module_parts(module: ModuleType) -> Iterable[object]:
    if not is_users(vars(module)):
        return module.__name__, _library(module.__name__)
    return _source(vars(module)), {name: v for name, v in vars(module).items() if not name.startswith("__")}


def _class_parts(cls: type) -> Iterator[object]:
    module, name = _lasting_name(cls)
    yield name
    if not _is_users_class(cls):
        revision = getattr(cls, "revision", None)  # of a built-in solver that the user's code builds on
        yield module, _library(module), revision if isinstance(revision, int) else None
        # A user may have set a number on an installed class, or in its module.
        for owner in (base for base in cls.__mro__ if base.__module__.partition(".")[0] not in _TRUSTED):
            for namespace in (vars(owner), vars(sys.modules[owner.__module__])):
                yield {name: v for name, v in namespace.items() if isinstance(v, int | float)}
        return
    yield cls.__bases__, _source(getattr(sys.modules.get(cls.__module__), "__dict__", {}))
    for name, member in vars(cls).items():
        if isinstance(member, FunctionType | staticmethod) or not name.startswith(("__", "_abc_")):
            yield name, member


def _lasting_name(cls: type) -> list[str]:
    """Return the module and the name of a class. For uqdiff's own, they stay the same when it moves."""
    if not cls.__module__.startswith("uqdiff."):
        return [cls.__module__, cls.__qualname__]
    return str(_RELEASED_CLASSES.get(cls.__qualname__, f"uqdiff:{cls.__qualname__}")).split(":")


def _function_parts(function: FunctionType) -> Iterator[object]:
    namespace = function.__globals__
    # The closure of a command holds the class of its options, which is none of the user's business.
    closure = () if function.__module__ == "uqdiff.api" else function.__closure__ or ()
    yield function.__qualname__, [cell.cell_contents for cell in closure]
    if not is_users(namespace):  # the closure of a library's decorator holds the user's function
        yield _library(str(namespace.get("__name__")))
        return
    yield (
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        vars(function),
        _source(namespace),
    )
    yield from _outside_names(function.__code__, namespace)


def _outside_names(code: CodeType, namespace: dict[str, Any]) -> Iterator[object]:
    """Yield the globals that `code` reads and the modules that it imports, in nested functions too."""
    instructions = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for index, step in enumerate(instructions):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            if step.argval in ("globals", "eval", "exec"):
                raise ValueError(f"{code.co_name} calls {step.argval}(), which can read anything")
            yield namespace.get(step.argval)
        elif step.opname == "IMPORT_NAME":
            level, names = (earlier.argval for earlier in instructions[index - 2 : index])
            with suppress(ImportError):  # an optional import, which fails when the code runs too
                yield importlib.__import__(step.argval, namespace, None, names or (), level)
        elif isinstance(step.argval, CodeType):
            yield from _outside_names(step.argval, namespace)


def _is_users_class(cls: type) -> bool:
    """A class that `exec` made has no module of its own, so its methods tell whose it is."""
    module = sys.modules.get(cls.__module__)
    if is_users(vars(module) if module else {"__name__": cls.__module__}):
        return True
    methods = [member for member in vars(cls).values() if isinstance(member, FunctionType)]
    return any(is_users(method.__globals__) for method in methods if method.__name__ != "__new__")


def _source(namespace: dict[str, Any]) -> str | None:
    file = namespace.get("__file__")
    return _file_hash(file) if isinstance(file, str) and Path(file).is_file() else None


def _file_hash(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _library(module: str) -> str:
    """Hash the source of the installed package that `module` belongs to."""
    name = module.partition(".")[0]
    namespace = getattr(sys.modules.get(name), "__dict__", {})
    if name in _TRUSTED:
        return name
    files = sorted(file for folder in namespace.get("__path__", ()) for file in Path(folder).rglob("*.py"))
    return digest(name, _source(namespace), [_file_hash(file) for file in files])


def behaviours(function: Callable[[torch.Tensor], torch.Tensor], shape: Sequence[int]) -> list[list[str]]:
    """Return a few digits of what `function` makes of fixed random images [2, *shape].

    This notices changes that a fingerprint cannot see, such as a file that the function reads as it runs.
    The digits that were found come first. Any others are those that another device may round to.
    """
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad(), true_float32():
        output = function(torch.rand(2, *shape, generator=generator)).double().flatten()
    sums = torch.rand(2, len(output), generator=generator, dtype=torch.float64) @ output**2
    factors = (1, 1 - _DEVICE_ROUNDING, 1 + _DEVICE_ROUNDING)
    digits = (dict.fromkeys(f"{value * factor:.4e}" for factor in factors) for value in sums.tolist())
    return [[str(len(output)), *own] for own in product(*digits)]
