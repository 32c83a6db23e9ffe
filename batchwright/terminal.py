"""Writes to the terminal. Users' text stays text: no markup, and no escape code gets through."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

VERBOSE_VARIABLE = "BATCHWRIGHT_VERBOSE"
PLAIN_VARIABLE = "BATCHWRIGHT_PLAIN_PROGRESS"
"""Set for stages that share a terminal, where their bars would overwrite one another."""
LOG_VARIABLE = "BATCHWRIGHT_STAGE_LOG"
"""Names a file that also gets what a stage says, for the flow to pass on to Prefect."""
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PROGRESS = re.compile(r": (\d[\d,]*) of ([1-9][\d,]*), \S+ a second, .+ left$")
_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_LOOKS = 10, 0.1


def verbose() -> bool:
    """Whether Prefect, DVC and Great Expectations may write their own logs to the terminal."""
    return bool(os.environ.get(VERBOSE_VARIABLE))


def printable(text: str) -> str:
    """Spells out control characters, other than tabs and line feeds."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def show(text: str = "") -> None:
    """A command's result, on standard output."""
    print(printable(text), flush=True)


def say(text: str) -> None:
    """News of work under way, on standard error."""
    print(printable(text), file=sys.stderr, flush=True)
    _log(text)


def _log(text: str) -> None:
    if log := os.environ.get(LOG_VARIABLE):
        # A stage may outlast a stopped flow, and its log, by a moment.
        with suppress(FileNotFoundError), Path(log).open("a", encoding="utf-8") as file:
            print(printable(text), file=file)


def progress(
    items: Iterable[T],
    label: str,
    total: int | None = None,
    weight: Callable[[T], int] | None = None,
) -> Iterator[T]:
    """Passes `items` through, and tells how many are done, how fast, and how long is left.

    A terminal gets a bar, and a log gets an occasional line. If an item stands for many samples,
    `weight` gives their number, and `total` counts samples too.
    """
    started, done, first = time.monotonic(), 0, None
    next_look, next_line = started, started + _SECONDS_BETWEEN_LINES
    with _bar(total) as draw:
        if draw:
            draw(0, label)
        for item in items:
            count = 1 if weight is None else weight(item)
            yield item
            done += count
            if (now := time.monotonic()) < next_look:
                continue
            # The first item also waited for the workers to start, so the rate counts from its end.
            first = first or (now, done)
            rate = (done - first[1]) / (now - first[0]) if now - first[0] >= 1 else 0
            next_look, news = now + _SECONDS_BETWEEN_LOOKS, _news(label, done, total, rate)
            if draw:
                draw(done, news)
            if now >= next_line:
                next_line = now + _SECONDS_BETWEEN_LINES
                (_log if draw else say)(news)


def share_done(line: str) -> float | None:
    """The share of the work that a line of `progress` reports. None for any other line."""
    if not (found := _PROGRESS.search(line)):
        return None
    done, total = (int(number.replace(",", "")) for number in found.groups())
    return done / total


def _news(label: str, done: int, total: int | None, rate: float) -> str:
    left = total - done if total and done <= total else None
    words = [f"{done:,} done" if left is None else f"{done:,} of {total:,}"]
    if rate:
        words.append(f"{rate:,.0f} a second" if rate >= 10 else f"{rate:.2g} a second")
        if left is not None:
            words.append(f"{duration(left / rate)} left")
    return f"{label}: {', '.join(words)}"


@contextmanager
def _bar(total: int | None) -> Iterator[Callable[[int, str], None] | None]:
    """Yields what draws a count and its description, or None if there is no terminal."""
    if not sys.stderr.isatty() or PLAIN_VARIABLE in os.environ:
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = BarColumn(20), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        bar.console.show_cursor()  # A stage that is ended could not bring it back.
        task = bar.add_task("", total=total)
        yield lambda done, news: bar.update(task, completed=done, description=printable(news))


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60:,} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size(nbytes: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if nbytes < 999.5:  # Any more would be rounded to 1e+03.
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1000
    return f"{nbytes:,.1f} TB"
