"""Finds kinds by name: the three that ship here, and those that other packages register.

An entry point in the group `batchwright.kinds` names a module with two attributes: `KIND`, an
instance of `Kind`, and `DATASET`, a subclass of `BuiltDataset`.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from batchwright.errors import unknown

if TYPE_CHECKING:
    from batchwright.declaration import KindDeclaration

SHIPPED = {name: f"batchwright.kinds.{name}" for name in ("midi", "change", "conversations")}


def kind_modules() -> dict[str, str]:
    from importlib.metadata import entry_points

    added = {point.name: point.module for point in entry_points(group="batchwright.kinds")}
    return SHIPPED | {name: added[name] for name in sorted(added.keys() - SHIPPED.keys())}


@cache  # Looking through the installed packages takes milliseconds, and every context asks.
def kind_module(name: str) -> ModuleType:
    modules = SHIPPED if name in SHIPPED else kind_modules()
    if name not in modules:
        raise unknown("kind", name, modules)
    return import_module(modules[name])


def declaration_of(name: str) -> KindDeclaration:
    return kind_module(name).KIND
