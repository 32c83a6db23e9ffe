"""Tests that every kind must pass, ours or another package's. They need pytest."""

from typing import TYPE_CHECKING

from batchwright.lazy import lazy_exports

if TYPE_CHECKING:
    from batchwright.testing.building import artifact_hashes, build, configure
    from batchwright.testing.kind_tests import KindTests

__all__ = ["KindTests", "artifact_hashes", "build", "configure"]

__getattr__ = lazy_exports(
    __name__, {"building": ["artifact_hashes", "build", "configure"], "kind_tests": ["KindTests"]}
)
