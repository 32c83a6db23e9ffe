"""Reads the first records of a source and encodes a few, to tell at once what a run will refuse."""

import time
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from batchwright.errors import BatchwrightError
from batchwright.findings import Finding
from batchwright.kinds.conversations.checks import CODES
from batchwright.kinds.conversations.manifests.packed import root_of
from batchwright.kinds.conversations.manifests.unread import DOUBTS
from batchwright.kinds.conversations.manifests.values import truth_of
from batchwright.kinds.conversations.measure import Judge
from batchwright.kinds.conversations.profiles.model_files import model_content
from batchwright.kinds.conversations.records import Record
from batchwright.kinds.conversations.scan import ManifestScan
from batchwright.kinds.conversations.settings import ConversationSettings
from batchwright.samples import Sample
from batchwright.sources.paths import given_path
from batchwright.terminal import counted

_RECORDS_ENCODED, _SECONDS = 40, 5.0
_CODES_NAMED = 3


class Trial:
    def __init__(self, source: Path, settings: ConversationSettings, most: int) -> None:
        self._settings = settings
        self._root = root_of(source)
        named = settings.media_root
        if named and (root := root_of(source, given_path(named))).is_dir():
            self._root = root
        self.scan = ManifestScan(source, self._root, settings)
        self._rejecting = {
            code.name
            for code in CODES
            if code.final or settings.validation.severity.get(code.name, code.severity) == "reject"
        }
        self.count, self._has_plain_prompts = 0, False
        self.splits: set[str | None] = set()
        self.doubts: set[str] = set()
        """The codes found for keys that have two readings."""
        self.is_blocked = False
        """Whether `notes` has named something that will stop a run."""
        self._has_classes = False
        self._faults: list[Finding] = []
        self._readable: list[Sample[Record]] = []
        samples = self.scan.samples()
        for sample in islice(samples, most):
            self._note(sample)
        if self._has_classes:
            self.doubts.discard("disliked_answer")
        self.has_more = next(samples, None) is not None
        if self.has_more:
            self.splits |= set(map(self.scan.split_of, self.scan.parts.files)) - {None}

    def later_doubts(self) -> list[str]:
        """The codes that only the records beyond those read can have."""
        if not self.has_more or self._settings.objective == "text":
            return []
        has_verdicts = self._settings.objective == "sft" and not self._has_classes
        possible = [code for code in DOUBTS if has_verdicts or code != "disliked_answer"]
        return [code for code in possible if code not in self.doubts]

    def notes(self) -> Iterator[str]:
        yield from self.scan.parts.warnings()
        if self._has_plain_prompts:
            yield (
                "Prompts and answers that are strings are joined with no chat template, as TRL "
                "does. For a chat model, set text_prompts to chat."
            )
        faults = self._faults
        self.is_blocked = 0 < self.count == len(faults)
        if missing := self.scan.media.missing():
            yield missing
            faults = [fault for fault in faults if fault.code != "unreadable_media"]
        yield from self._refusals(faults, self.count, "read")
        if self._settings.tokenizer or self._settings.profile.model:
            yield from self._encoding_notes()
        allowed = self._settings.validation.max_rejected
        if not self.has_more and len(self._faults) > allowed * self.count:
            self.is_blocked = True
            yield f"That is more than validate.max_rejected ({allowed:g}), so `run` will stop."

    def _note(self, sample: Sample[Record]) -> None:
        self.count += 1
        self.doubts.update(finding.code for finding in sample.findings if finding.code in DOUBTS)
        self._has_classes |= truth_of(sample.columns.get("label", 0)) is None
        if fault := self._rejection(sample.findings):
            self._faults.append(fault)
            return
        self.splits.add(sample.split)
        self._has_plain_prompts |= "plain" in sample.spec and len(sample.spec["turns"]) > 1
        if len(self._readable) < _RECORDS_ENCODED:
            self._readable.append(sample)

    def _rejection(self, findings: list[Finding]) -> Finding | None:
        return next((finding for finding in findings if finding.code in self._rejecting), None)

    def _encoding_notes(self) -> Iterator[str]:
        try:
            judge = Judge(self._settings, model_content(self._settings, given_path))
        except BatchwrightError as error:
            self.is_blocked = True
            yield str(error)
            return
        faults, tried, deadline = [], 0, time.monotonic() + _SECONDS
        for sample in self._readable:
            tried += 1
            if fault := self._rejection(judge.findings(sample, self._root)):
                faults.append(
                    Finding(fault.code, f"{', '.join(sample.origin or ())}: {fault.message}")
                )
            if time.monotonic() > deadline:
                break
        self._faults += faults
        self.is_blocked |= 0 < tried == len(faults)
        yield from self._refusals(faults, tried, "tried")

    def _refusals(self, faults: list[Finding], total: int, verb: str) -> Iterator[str]:
        for code, count in Counter(fault.code for fault in faults).most_common(_CODES_NAMED):
            first = next(fault.message for fault in faults if fault.code == code)
            share = f"{count:,} of the {counted(total, 'record')} {verb}"
            yield f"`run` will reject {share}, as {code}. {first}"
