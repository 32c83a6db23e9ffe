"""Fails when the verdict does. It is a stage apart, so that DVC keeps a failed validation."""

from pathlib import Path
from typing import Any

from batchwright.context import Context
from batchwright.store.built import require_passed


def run(context: Context[Any], folder: Path) -> dict[str, Any]:
    require_passed(context.name, context.folder / "validate")
    return {}
