"""The one validator: it measures and judges samples, groups and splits them, and gives a verdict.

The validate stage gives it workers and Great Expectations. A Dataset with no workspace keeps the
defaults, which work in its own process. The table and the findings lie on disk; memory holds the
ids, a few numbers a sample, and the links between samples.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from batchwright.errors import Rejected
from batchwright.findings import Code, Constraint
from batchwright.samples import Link, Measurement, Sample
from batchwright.settings import Expectation, Settings
from batchwright.similarity.comparing import Comparison, SignatureFile
from batchwright.store.documents import Verdict
from batchwright.store.manifest import batch_of, repeated_texts
from batchwright.store.measured import MeasuredColumns, Outcome
from batchwright.store.table import shadow_warnings
from batchwright.validation.chunked_table import ChunkedTable
from batchwright.validation.collecting import MEASURED, Collector, Measure, flags, sketches_among
from batchwright.validation.exclusion import Exclusions, exclude_where
from batchwright.validation.judgement import Judgement, columns_of, condition_words, judge_directly
from batchwright.validation.ledger import Ledger
from batchwright.validation.links import LinkRecord
from batchwright.validation.metadata import adopt_splits, join_metadata, read_metadata
from batchwright.validation.own_columns import add_own_columns, free_name
from batchwright.validation.sides import NONE
from batchwright.validation.splitting import Placed, Review, Splitter
from batchwright.validation.status import LEADING, TRAILING, add_status
from batchwright.validation.verdict import verdict_of

_DECIDED = {"status", "code", "split", "group", "warnings", "message"}
"""Expectations on these columns wait for the splits, and judge the samples accepted by then."""
_SAMPLES_AT_ONCE = 256

Judge = Callable[
    [ChunkedTable, np.ndarray, Sequence[Constraint], Mapping[int, Expectation], Ledger], Judgement
]
Relate = Callable[[Callable[[], Iterable[pa.Array]]], Iterable[Link]]
"""Takes a call that gives the sketches, some at a time. `at_once` makes one of `Kind.relate`."""


class Validated(NamedTuple):
    table: ChunkedTable
    ledger: Ledger
    verdict: Verdict
    links: pd.DataFrame


class ValidatedFrames(NamedTuple):
    table: pd.DataFrame
    findings: pd.DataFrame
    verdict: Verdict
    links: pd.DataFrame


def at_once(relate: Callable[[Sequence[bytes]], Iterable[Link]]) -> Relate:
    return lambda columns: relate([sketch for some in columns() for sketch in some.to_pylist()])


@dataclass
class Validator:
    """`constraints`, `relate`, `compare`, `review` and `comparisons` are the kind's hooks."""

    settings: Settings
    codes: Mapping[str, Code]
    constraints: Callable[[], Sequence[Constraint]]
    relate: Relate
    warn: Callable[[str], None]
    compare: Review | None = None
    review: Review | None = None
    """It and `compare` get the whole table, in memory."""
    comparisons: Sequence[Comparison] = ()
    judge: Judge = judge_directly
    name: str | None = None
    """The dataset's, if it is in a workspace. The fields that follow need one too."""
    read_input: Callable[[str], bytes] = lambda setting: b""
    """The content of the file that a setting names."""
    check_against: Callable[[ChunkedTable, np.ndarray, LinkRecord, Ledger], None] | None = None
    """It gets the splits too."""
    scratch: Path | None = None
    """The folder for temporary files, if not the system's."""

    @contextmanager
    def validated(
        self, partitions: Iterable[pa.RecordBatch], total: int, measure: Measure
    ) -> Iterator[Validated]:
        """`partitions` have the manifest's columns that `collecting.LISTED` names."""
        with (
            ChunkedTable(total, self.scratch) as table,
            Ledger(table, self.codes, self.settings.validation.severity) as ledger,
        ):
            with SignatureFile(self.scratch) as signatures:
                ids = self._collect(partitions, measure, table, ledger, signatures)
                verdict, links = self._decide(ids, table, ledger, signatures)
            del ids
            yield Validated(table, ledger, verdict, links)

    def validate(
        self, samples: Sequence[Sample], measure: Callable[[int, Sample], Measurement]
    ) -> ValidatedFrames:
        """In this process and in memory. `measure` takes a row and its sample."""
        starts = range(0, len(samples), _SAMPLES_AT_ONCE)

        def outcome(row: int, is_wanted: bool) -> Outcome:
            try:
                return measure(row, samples[row]) if is_wanted else None
            except Rejected as fault:
                return fault

        def measured(wanted: Iterable[np.ndarray]) -> Iterator[MeasuredColumns]:
            for first, chosen in zip(starts, wanted, strict=True):
                yield MeasuredColumns.of([outcome(*one) for one in enumerate(chosen, first)])

        listed = [replace(sample, spec=None) for sample in samples]
        partitions = (batch_of(listed[first : first + _SAMPLES_AT_ONCE]) for first in starts)
        with self.validated(partitions, len(samples), measured) as (table, ledger, verdict, links):
            findings = pd.concat(ledger.findings(), ignore_index=True)
            return ValidatedFrames(table.frame(), findings, verdict, links)

    def _collect(
        self,
        partitions: Iterable[pa.RecordBatch],
        measure: Measure,
        table: ChunkedTable,
        ledger: Ledger,
        signatures: SignatureFile,
    ) -> pd.Series:
        """Fills the table with the measurements and the user's own columns, and gives the ids."""
        settings, id_column = self.settings, self.settings.metadata.id
        # Before the long work, so that a mistake in these files shows at once.
        listed = self.read_input("exclude.file") if settings.exclude.file else b""
        excluded, metadata = Exclusions(settings.exclude, listed), None
        if settings.metadata.file:
            metadata = read_metadata(self.read_input("metadata.file"), id_column)

        Collector(table, ledger, signatures, excluded).collect(partitions, measure)
        ids = table.frame(["id"])["id"]
        twice = repeated_texts(lambda: (table.array("id", chunk) for chunk in table.chunks))
        if twice and not ids[ids.isin(twice)].is_unique:
            raise ValueError("the kind listed an id twice")
        if self.compare:
            self.compare(frame := table.frame())
            table.put_frame(frame)
        excluded.report_unmatched(ids, self.warn)
        reserved = {*LEADING, *TRAILING}
        add_own_columns(table, reserved)
        if metadata is not None:
            joined = join_metadata(ids, metadata, id_column, ledger, self.warn)
            for name, column in joined.items():
                table.put_frame(column.to_frame(free_name(name, table, reserved)))
            if name := next((name for name in joined if name.lower() == "split"), ""):
                adopt_splits(frame := table.frame(["id", "given_split"]), joined[name], self.warn)
                table.put_frame(frame)
        named = [*settings.split.columns, *(rule.column for rule in settings.exclude.where)]
        named += (name for rule in settings.validation.expectations for name in columns_of(rule))
        self._warn_of(shadow_warnings(named, table.columns))
        return ids

    def _decide(
        self, ids: pd.Series, table: ChunkedTable, ledger: Ledger, signatures: SignatureFile
    ) -> tuple[Verdict, pd.DataFrame]:
        rules, record = self.settings.validation, LinkRecord(self.comparisons, signatures)
        judged = flags(table, MEASURED) & ~exclude_where(table, self.settings.exclude, ledger)
        early = dict(enumerate(rules.expectations))
        late = {n: early.pop(n) for n in list(early) if _waits_for_splits(early[n])}
        judgement = self.judge(table, judged, self.constraints(), early, ledger)

        placed = self._split(ids, table, ledger, record)
        add_status(table, ledger)
        if late:
            judgement += self.judge(table, ledger.accepted.copy(), [], late, ledger)
            add_status(table, ledger)
        self._warn_of(judgement.warnings)
        placed = placed.among(ledger.accepted)
        verdict = verdict_of(self.name, placed, ledger, rules.max_rejected)
        verdict["failures"] += judgement.failures
        verdict["expectations"] = judgement.results
        verdict["comparisons"] = record.made
        return verdict, record.table(ids, *placed)

    def _split(
        self, ids: pd.Series, table: ChunkedTable, ledger: Ledger, record: LinkRecord
    ) -> Placed:
        """Adds `group` and `split`, and the findings that come of comparing samples."""
        links = list(self.relate(lambda: sketches_among(table, ledger.accepted)))
        if not ledger.accepted.any():
            return Placed(*np.full((2, table.total), NONE, np.int8))
        if links and not ledger.accepted.all():
            rows = np.flatnonzero(ledger.accepted)
            links = [Link(int(rows[one.first]), int(rows[one.second]), *one[2:]) for one in links]
        splitter = Splitter(table, ids, self.settings.split, record, ledger, self.warn)
        placed = splitter.split(links, self.review)
        if self.settings.validation.against and self.check_against:
            self.check_against(table, placed.splits, record, ledger)
        return placed

    def _warn_of(self, messages: Iterable[str]) -> None:
        for message in messages:
            self.warn(message)


def _waits_for_splits(rule: Expectation) -> bool:
    return not _DECIDED.isdisjoint([*columns_of(rule), *condition_words(rule)])
