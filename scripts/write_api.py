"""Writes the page of the Python API from the code: `python scripts/write_api.py docs/api.md`."""

import ast
import dataclasses
import inspect
import sys
from collections.abc import Iterator
from importlib import import_module
from itertools import pairwise
from pathlib import Path

INTRODUCTION = """# Python API

`make docs` writes this page from the code. Everything on it keeps working in later releases.
A default of `...` means that the keyword is left out, and `<factory>` is an empty list or dict.
"""
PACKAGES = ("", ".kinds.midi", ".kinds.conversations", ".kinds.change", ".bpe")
ALSO = {
    "What `create_loader` returns": ("loading.loader:Loader", "loading.batch:Batch"),
    "For a kind of your own": (
        "declaration:KindDeclaration",
        "kinds.base:Kind",
        "kinds.partitioned:PartitionedKind",
        "kinds.partitioned:PartBatch",
        "context:Context",
        "loading.dataset:ItemDataset",
        "loading.dataset:BuiltDataset",
        "loading.tokens:TokenItems",
        "testing:KindTests",
    ),
    "What a kind makes and calls": (
        "settings:Settings",
        "settings:added",
        "declaration:Detection",
        *(f"findings:{name}" for name in ("Code", "Finding", "Constraint")),
        *(f"samples:{name}" for name in ("Sample", "Measurement", "Link", "Part", "Index")),
        "errors:decoding",
        "store.hashing:digest_of",
        "loading.tokens:token_item",
    ),
}
FOR_THE_PIPELINE = {
    *("workload", "measurer", "view", "revision", "borrowers", "all_settings"),
    *("summarise", "released_content", "released_fingerprint"),
}


def signature(function: object) -> str:
    """Without its annotations, which would hide the names and defaults."""
    whole = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in whole.parameters.values()]
    shown = [p.replace(default=_Named(p.default)) if _named(p) else p for p in parameters]
    return str(inspect.Signature([p for p in shown if p.name not in ("self", "cls")]))


def _named(parameter: inspect.Parameter) -> bool:
    return parameter.default is ... or inspect.isfunction(parameter.default)


class _Named:
    def __init__(self, default: object) -> None:
        self._name = getattr(default, "__name__", "...")

    def __repr__(self) -> str:
        return self._name


def prose(thing: object) -> Iterator[str]:
    written = inspect.cleandoc(thing.__doc__ or "")
    if dataclasses.is_dataclass(thing) and written.startswith(f"{thing.__name__}("):
        return  # A dataclass without a docstring is given its signature as one.
    text, _, parameters = written.partition("Parameters\n----------\n")
    if text.strip():
        yield text.strip() + "\n"
    entries: list[str] = []
    for line in parameters.splitlines():
        if line.startswith(" "):
            entries[-1] += f" {line.strip()}"
        elif line:
            entries.append(f"- `{line}`:")
    if entries:
        yield "\n".join(entries) + "\n"


def attributes(owner: type) -> Iterator[str]:
    """A list of those that have a docstring. Python keeps these only in the source."""
    statements = ast.parse(inspect.getsource(owner)).body[0].body
    lines = [
        f"- `{declared.target.id}`: {' '.join(following.value.value.split())}\n"
        for declared, following in pairwise(statements)
        if isinstance(declared, ast.AnnAssign) and isinstance(following, ast.Expr)
        if declared.target.id not in FOR_THE_PIPELINE
    ]
    if lines:
        yield "".join(lines)


def members(owner: type) -> Iterator[str]:
    for name, member in dict(vars(owner)).items():  # Looking at a pydantic model changes it.
        function = getattr(member, "__func__", None) or getattr(member, "fget", None)
        function = function or getattr(member, "func", member)
        if name.startswith("_") or name in FOR_THE_PIPELINE:
            continue
        if inspect.isfunction(function) and function.__doc__:
            is_called = inspect.isfunction(member) or hasattr(member, "__func__")
            yield f"#### `{owner.__name__}.{name}{signature(function) if is_called else ''}`\n"
            yield from prose(function)


def has_constructor(owner: type) -> bool:
    """Whether it has one of its own, which for a named tuple is `__new__`."""
    own = vars(owner).keys() & {"__init__", "__new__"}
    return any(inspect.isfunction(getattr(owner, name)) for name in own)


def entry(name: str, thing: object) -> Iterator[str]:
    if not callable(thing):
        yield f"`{name}` is {thing!r}.\n"
        return
    yield f"### {name}\n"
    if not inspect.isclass(thing) or has_constructor(thing):
        yield f"```text\n{name}{signature(thing)}\n```\n"
    yield from prose(thing)
    if inspect.isclass(thing):
        yield from attributes(thing)
        yield from members(thing)


def blocks() -> Iterator[str]:
    yield INTRODUCTION
    for package in (import_module(f"batchwright{suffix}") for suffix in PACKAGES):
        yield f"## {package.__name__}\n"
        for name in package.__all__:
            if name not in ("KIND", "DATASET"):
                yield from entry(name, getattr(package, name))
    for title, places in ALSO.items():
        yield f"## {title}\n"
        for module, _, name in (place.partition(":") for place in places):
            heading, *rest = entry(name, getattr(import_module(f"batchwright.{module}"), name))
            yield from (heading, f"Import it from `batchwright.{module}`.\n", *rest)


if __name__ == "__main__":
    Path(sys.argv[1]).write_text("\n".join(blocks()), encoding="utf-8")
