"""Learns what the kind fits to its training split: for MIDI, the merges."""

from pathlib import Path
from typing import Any

from batchwright.context import Context


def run(context: Context[Any], folder: Path) -> dict[str, Any]:
    return {"metrics": dict(context.kind.fit(context, folder))}
