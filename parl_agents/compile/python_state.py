"""The Python state that a function can read, which a trace would freeze.

Starting from the function, it follows every attribute, global and closure variable that the
reachable code names. A compiled graph stays valid only while all of those keep their values.
"""

import collections
import contextlib
import copy
import functools
import operator
import random
import sys
from collections.abc import Callable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import paddle

from parl_agents.compile.graph import UntraceableError

_MAX_ENTRIES = 20_000
_LIBRARIES = frozenset({"paddle", "numpy", "parl", *sys.stdlib_module_names} - {"__main__"})
_ALWAYS_READ = frozenset({"forward", "__call__", "__getitem__", "__getattr__", "__wrapped__"})
_LAYER_TABLES = frozenset(
    {"_parameters", "_buffers", "_sub_layers", "_forward_pre_hooks", "_forward_post_hooks"}
)
_READS_ANY_NAME = frozenset({"getattr", "vars", "__dict__"})
_REWRITTEN_BY_PADDLE = "_data_format"  # Batch norm derives it again in each call.
_ATOMS = (int, float, complex, str, bytes, slice, type(None), np.generic, paddle.Tensor)

Place = tuple[int, Any]  # The id of a holder, and a key in it.


class _Attributes:
    """Subscript access to an object that has no writable `__dict__`."""

    def __init__(self, target: Any) -> None:
        self.target = target

    def __getitem__(self, name: str) -> Any:
        return getattr(self.target, name)

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self.target, name, value)


def _place(holder: Any, key: Any) -> Place:
    return id(holder.target if isinstance(holder, _Attributes) else holder), key


def _is_library(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _LIBRARIES


def _is_in_place(name: str) -> bool:
    marked = name.endswith("_") and not name.startswith("_")
    return (marked or name == "backward") and hasattr(paddle.Tensor, name)


def _names_in(code: CodeType) -> set[str]:
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _names_in(constant)
    return names


def _generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if generator is np.random or isinstance(generator, np.random.RandomState):
        state: Any = generator.get_state()
        name, key, *rest = state
        return (name, key.tolist(), *rest)
    return generator.getstate()


def _set_generator_state(generator: Any, state: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif generator is np.random or isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.setstate(state)


class PythonState:
    """A snapshot as parallel lists, so that `unchanged` runs in C in a few microseconds."""

    values: list[Any]

    def __init__(self, *functions: Callable[..., Any]) -> None:
        self._names = set(_ALWAYS_READ)
        self._reads_any_name = False
        self.in_place_calls: set[str] = set()
        known_names = -1
        while known_names != len(self._names):  # New code names more attributes: walk again.
            known_names = len(self._names)
            self._walk(functions)
        self._sizes = list(map(len, self._containers))
        self._copies = [copy.copy(value) for value in self._opaque]
        self._generator_states = list(map(_generator_state, self._generators))

    def unchanged(self) -> bool:
        try:
            return (
                list(map(operator.getitem, self.holders, self.keys)) == self.values
                and list(map(len, self._containers)) == self._sizes
                and (not self._opaque or all(map(_same, self._opaque, self._copies)))
            )
        except Exception:
            return False  # An entry is gone, or became an array that `==` cannot judge.

    def place(self, index: int) -> Place:
        return _place(self.holders[index], self.keys[index])

    def read(self, index: int) -> Any:
        with contextlib.suppress(LookupError, AttributeError):
            return self.holders[index][self.keys[index]]

    def changed_numbers(self) -> set[Place]:
        return {
            self.place(index)
            for index, old in enumerate(self.values)
            if is_number(old) and is_number(new := self.read(index)) and new != old
        }

    @contextlib.contextmanager
    def substituted(self, stand_ins: dict[int, Any]) -> Iterator[None]:
        """Run a block with some entries replaced. Its writes are undone, and are an error."""
        originals = list(self.values)
        saved = [copy.copy(container) for container in self._containers]
        for index, stand_in in stand_ins.items():
            self.holders[index][self.keys[index]] = self.values[index] = stand_in
        try:
            yield
        finally:
            written = [
                key
                for index, key in enumerate(self.keys)
                if self.read(index) is not self.values[index] and key != _REWRITTEN_BY_PADDLE
            ]
            grew = list(map(len, self._containers)) != self._sizes
            altered = not all(map(_same, self._opaque, self._copies))
            drew = list(map(_generator_state, self._generators)) != self._generator_states
            self.values = originals
            self._undo(saved)
        if drew:
            raise UntraceableError("draws random numbers")
        if written or grew or altered:
            raise UntraceableError(f"writes to {f'`{written[0]}`' if written else 'Python state'}")

    def _undo(self, saved: list[Any]) -> None:
        for live, old in zip(self._containers + self._opaque, saved + self._copies, strict=True):
            if isinstance(live, dict):
                for key in live.keys() - old.keys():
                    del live[key]
            elif isinstance(live, set | collections.deque):
                live.clear()
                (live.update if isinstance(live, set) else live.extend)(old)
            elif isinstance(live, list):
                live[:] = old
            elif not _same(live, old):
                live[...] = old
        for index, value in enumerate(self.values):
            if self.read(index) is not value:
                self.holders[index][self.keys[index]] = value
        for generator, state in zip(self._generators, self._generator_states, strict=True):
            _set_generator_state(generator, state)

    def _walk(self, roots: tuple[Any, ...]) -> None:
        self.holders: list[Any] = []
        self.keys: list[Any] = []
        self.values = []
        self._containers: list[Any] = []
        self._opaque: list[Any] = []
        # Other threads may draw from the global ones, so they count only if the code names them.
        self._generators: list[Any] = [np.random, random] if "random" in self._names else []
        self._pending, self._watched, seen = list(roots), set[Place](), {}
        while self._pending:
            value = self._pending.pop()
            if not isinstance(value, _ATOMS) and id(value) not in seen:
                seen[id(value)] = value
                self._visit(value)

    def _watch(self, holder: Any, keys: Any) -> None:
        for key in keys:
            if _place(holder, key) not in self._watched:
                self._watched.add(_place(holder, key))
                self.holders.append(holder)
                self.keys.append(key)
                self.values.append(holder[key])
                self._pending.append(holder[key])
            if len(self.keys) > _MAX_ENTRIES:
                raise UntraceableError(f"can reach more than {_MAX_ENTRIES:,} Python values")

    def _visit(self, value: Any) -> None:
        if isinstance(value, dict | list):
            self._containers.append(value)
            self._watch(value, value if isinstance(value, dict) else range(len(value)))
        elif isinstance(value, tuple):
            self._pending.extend(value)
        elif isinstance(value, np.ndarray | set | collections.deque):
            self._opaque.append(value)
        elif isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
            self._generators.append(value)
        elif isinstance(value, MethodType):
            self._pending += [value.__self__, value.__func__]
        elif isinstance(value, functools.partial):
            self._pending += [value.func, value.args, value.keywords]
        elif isinstance(value, FunctionType):
            self._visit_function(value)
        elif isinstance(value, ModuleType):
            if not _is_library(value.__name__):
                self._watch(vars(value), sorted(self._names & vars(value).keys()))
        elif isinstance(value, type):
            self._visit_class(value)
        else:
            self._visit_object(value)

    def _visit_function(self, function: FunctionType) -> None:
        names = _names_in(function.__code__)
        module = function.__globals__.get("__name__", "")
        if _is_library(module):
            if function.__name__ == "forward":
                self._names |= names
            self._pending.append(vars(function).get("__wrapped__"))
            return
        self._names |= names
        self.in_place_calls |= {name for name in names if _is_in_place(name)}
        if names & _READS_ANY_NAME and not module.startswith("parl_agents."):
            self._reads_any_name = True
        self._pending += [function.__defaults__, function.__kwdefaults__]
        found = sorted(names & function.__globals__.keys())
        if module.startswith("parl_agents."):  # Our own globals never change.
            self._pending += [function.__globals__[name] for name in found]
        else:
            self._watch(function.__globals__, found)
        for cell in function.__closure__ or ():
            if cell != CellType():  # Not empty.
                self._watch(_Attributes(cell), ["cell_contents"])

    def _visit_class(self, cls: type) -> None:
        self._pending += cls.__bases__
        is_library = _is_library(getattr(cls, "__module__", "paddle"))  # PyLayer's base has none.
        for name in sorted(self._names & vars(cls).keys()):
            member = vars(cls)[name]
            if isinstance(member, property):
                self._pending.append(member.fget)
            elif isinstance(member, staticmethod | classmethod):
                self._pending.append(member.__func__)
            elif isinstance(member, FunctionType):
                self._pending.append(member)
                if not is_library:  # A notebook may assign another.
                    self._watch(vars(cls), [name])
            elif not is_library and not hasattr(member, "__get__"):
                self._watch(_Attributes(cls), [name])

    def _visit_object(self, value: Any) -> None:
        self._pending.append(type(value))
        slots = [name for cls in type(value).__mro__ for name in vars(cls).get("__slots__", ())]
        if not getattr(getattr(value, "__struct_config__", None), "frozen", False):
            named = [name for name in slots if name in self._names and hasattr(value, name)]
            self._watch(_Attributes(value), named)
            if isinstance(own := getattr(value, "__dict__", None), dict):
                self._containers.append(own)
                if self._reads_any_name:
                    self._names |= {name for name in own if not name.startswith("_")}
                # A layer keeps the same tables for life, so only their contents are watched.
                self._pending += [own[name] for name in sorted(_LAYER_TABLES & own.keys())]
                self._watch(own, sorted(self._names & own.keys() - _LAYER_TABLES))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating) and not isinstance(value, bool)


def _same(live: Any, old: Any) -> bool:
    return live.tobytes() == old.tobytes() if isinstance(live, np.ndarray) else live == old
