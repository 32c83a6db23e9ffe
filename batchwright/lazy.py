"""Exports that are imported on first use, so that a stage pays only for what it needs."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType

import lazy_loader


def lazy_exports(package: str, modules: dict[str, list[str]]) -> Callable[[str], object]:
    """A module `__getattr__` that finds each name in its submodule of `package`."""
    return lazy_loader.attach(package, submod_attrs=modules)[0]


class _Postponed(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name == "__file__":  # `inspect` asks every module for it.
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(import_module(self.__name__), name)


@contextmanager
def postponed(*names: str) -> Iterator[None]:
    """A library that imports these modules within gets stand-ins, which load them on first use."""
    stand_ins = {name: _Postponed(name) for name in names if name not in sys.modules}
    sys.modules.update(stand_ins)
    try:
        yield
    finally:
        for name, stand_in in stand_ins.items():
            if sys.modules.get(name) is stand_in:
                del sys.modules[name]
