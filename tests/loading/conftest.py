from pathlib import Path

import pytest

from batchwright.scaffold import demo_entry
from batchwright.testing import build


def build_demo(root, kind):
    return build(root, kind, **demo_entry(kind, root, Path("raw")))


@pytest.fixture(scope="package")
def midi_demo(tmp_path_factory):
    return build_demo(tmp_path_factory.mktemp("midi"), "midi")


@pytest.fixture(scope="package")
def conversations_demo(tmp_path_factory):
    return build_demo(tmp_path_factory.mktemp("conversations"), "conversations")
