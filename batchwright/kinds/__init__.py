"""Finds kinds by name: the three that ship here, and those that other packages register.

An entry point in the group `batchwright.kinds` names a module with two attributes: `KIND`, an
instance of `Kind`, and `DATASET`, a subclass of `BuiltDataset`. Building needs only the first and
training only the second.
"""

from __future__ import annotations

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from batchwright.errors import unknown

if TYPE_CHECKING:
    from batchwright.kinds.base import Kind
    from batchwright.loading.dataset import BuiltDataset

SHIPPED = {name: f"{__name__}.{name}" for name in ("midi", "change", "conversations")}


def kind_modules() -> dict[str, str]:
    from importlib.metadata import entry_points

    added = {point.name: point.module for point in entry_points(group="batchwright.kinds")}
    return SHIPPED | {name: added[name] for name in sorted(added.keys() - SHIPPED.keys())}


def _module(name: str) -> ModuleType:
    modules = SHIPPED if name in SHIPPED else kind_modules()
    if name not in modules:
        raise unknown("kind", name, modules)
    return import_module(modules[name])


def get_kind(name: str) -> Kind[Any]:
    return _module(name).KIND


def dataset_class(name: str) -> type[BuiltDataset]:
    return _module(name).DATASET
