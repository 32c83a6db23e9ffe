"""Tells cheaply whether a file may have changed, on disk, at a URL or in an archive."""

from batchwright.sources.paths import signature
from batchwright.sources.trees import Stamp

__all__ = ["Signature", "signature"]

Signature = Stamp | None
