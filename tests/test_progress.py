import itertools
import sys
from types import SimpleNamespace

import pytest

from batchwright import terminal


@pytest.fixture(autouse=True)
def six_seconds_an_item(monkeypatch):
    clock = SimpleNamespace(monotonic=itertools.count(0, 6).__next__)
    monkeypatch.setattr(terminal, "time", clock)


def test_a_log_gets_the_count_the_rate_and_the_time_left(capsys):
    partitions = [range(600)] * 4
    assert list(terminal.progress(partitions, "c: measuring", 12_000, len)) == partitions
    lines = capsys.readouterr().err.splitlines()
    assert lines == [
        "c: measuring: 1,200 of 12,000, 100 a second, 1 min 48 s left",
        "c: measuring: 2,400 of 12,000, 100 a second, 1 min 36 s left",
    ]
    assert list(map(terminal.share_done, [*lines, "c: 3 of 4, at most"])) == [0.1, 0.2, None]


def test_without_a_total_there_is_still_a_rate(capsys):
    list(terminal.progress("ab", "c: listing"))
    assert capsys.readouterr().err == "c: listing: 2 done, 0.17 a second\n"


def test_the_wait_for_the_first_item_does_not_slow_the_estimate(monkeypatch, capsys):
    monkeypatch.setattr(terminal.time, "monotonic", iter([0, 60, 70]).__next__)
    list(terminal.progress("ab", "c", 3))
    assert capsys.readouterr().err == "c: 1 of 3\nc: 2 of 3, 0.1 a second, 10 s left\n"


def test_the_flow_hears_of_progress_that_a_terminal_shows_as_a_bar(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv(terminal.LOG_VARIABLE, str(tmp_path / "log"))
    list(terminal.progress("ab", "[red]c", 2_000))
    news = "[red]c: 2 of 2,000, 0.17 a second, 3 h 19 min left"
    assert (tmp_path / "log").read_text() == f"{news}\n"
    assert news in capsys.readouterr().err


def test_a_size_just_below_a_unit_is_rounded_up_to_it():
    assert list(map(terminal.size, [999_400, 999_600])) == ["999 kB", "1 MB"]
