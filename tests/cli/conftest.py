import os
from unittest import mock

import pytest

from batchwright.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, in `tmp_path`, and returns all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        with mock.patch.dict(os.environ):
            found = main([str(word) for word in words])
        printed = "".join(capsys.readouterr())
        assert found == status, printed
        return printed

    return run
