"""Helpers that tests share."""

import os
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
REAL_DATA = Path(os.environ.get("BATCHWRIGHT_TEST_DATA", REPOSITORY.parent / "shared" / "data"))


def real_data(path):
    """A path among the real data sets, which are not part of the repository."""
    if not REAL_DATA.is_dir():
        if os.environ.get("CI"):
            pytest.fail(f"CI needs the real data sets in {REAL_DATA}")
        pytest.skip("needs the real data sets: set BATCHWRIGHT_TEST_DATA")
    return REAL_DATA / path
