"""Lists the records of a manifest, or of a folder of parts, as samples."""

from __future__ import annotations

import json
import posixpath
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from batchwright.errors import Rejected, UsageError
from batchwright.findings import Finding
from batchwright.kinds.conversations.manifests import placeholders, unread
from batchwright.kinds.conversations.manifests.bare_text import BareText
from batchwright.kinds.conversations.manifests.json_text import Row
from batchwright.kinds.conversations.manifests.locating import MediaLocator
from batchwright.kinds.conversations.manifests.packed import opened
from batchwright.kinds.conversations.manifests.parts import ManifestFile, Parts, names_for
from batchwright.kinds.conversations.manifests.paths import MediaRoot
from batchwright.kinds.conversations.manifests.turn_checks import checked
from batchwright.kinds.conversations.manifests.values import Fields
from batchwright.kinds.conversations.records import (
    IMAGE_TAG,
    VIDEO_TAG,
    Conversation,
    Record,
    check_record,
    excerpt,
    sources_of,
)
from batchwright.kinds.conversations.remarks import Remarks
from batchwright.samples import Sample, split_in_path, split_named
from batchwright.sources.paths import below
from batchwright.store.manifest import valid_unicode
from batchwright.terminal import counted

if TYPE_CHECKING:
    from batchwright.kinds.conversations.settings import ConversationSettings

_DOUBTS_SAID = 8


def gathered_inputs(source: Path) -> dict[str, bytes]:
    """What the scan reads from beside a lone manifest, so that a change there is noticed."""
    if source.is_file() and any(names := names_for(source.parent, source.name, {})):
        return {"rename.dataset_info": json.dumps(names).encode()}
    return {}


class ManifestScan:
    """One reading of a source. `warnings` is complete once `samples` has ended."""

    def __init__(self, source: Path, root: Path, settings: ConversationSettings) -> None:
        source = opened(source)
        self._source, self._settings, self._is_folder = source, settings, source.is_dir()
        if not root.is_dir():
            raise UsageError(f"media_root names {root}, which is not a folder. Correct it.")
        own_folder = settings.source if source.is_dir() else posixpath.dirname(settings.source)
        shown = settings.media_root or own_folder or "."
        self.media = MediaLocator(MediaRoot(root, shown, settings.allow_outside_root), settings)
        self.warnings: list[str] = []
        self.needed_fixes: Counter[str] = Counter()
        """For each fix that is off, how many records it would make readable."""
        self._repeats: dict[str, int] = {}
        self.remarks = Remarks(media=self.media.counts)

    @cached_property
    def parts(self) -> Parts:
        return Parts(self._source, self._settings)

    def samples(self) -> Iterator[Sample[Record]]:
        self.begin()
        for file in self.parts.files:
            for position, sample in enumerate(self.read(file, file.rows())):
                given = sample.id or f"{self.prefix_of(file)}{position}"
                sample.id = self.unused_id(given)
                sample.positional |= sample.id != given
                yield sample
        self.end()

    def begin(self) -> None:
        self.parts.require_some()
        self.warnings += self.parts.warnings()

    def read(self, file: ManifestFile, rows: Iterable[Row]) -> Iterator[Sample[Record]]:
        """Some of a file's rows. A record with no id of its own is left with an empty one."""
        split = self.split_of(file)
        bare = BareText(file.importer) if self._settings.objective == "sft" else None
        for place, row in rows:
            sample: Sample[Record] = Sample("", split=split, positional=True)
            sample.origin = (file.name, place)
            self._read(sample, row, file, bare, f"{file.name}, {place}")
            if sample.spec and not sample.split:
                self.remarks.unplaced[file.name] = None
            yield sample

    def end(self) -> None:
        if (unplaced := self.remarks.unplaced) and any(map(self.split_of, self.parts.files)):
            self.warnings.append(
                f"No split is named by {counted(len(unplaced), 'file')}, such as "
                f"{next(iter(unplaced))}, though others name one. Most of those records go to "
                "train. Put train, valid or test in each file's name."
            )
        self.warnings += [
            f"{_records_have(count)} {doubt} The first is {where}."
            for doubt, count, where in self.remarks.doubts.commonest()[:_DOUBTS_SAID]
        ]
        if repeated := [name for name, count in self._repeats.items() if count > 1]:
            self.warnings.append(
                f"The manifest uses {counted(len(repeated), 'id')} more than once. The later "
                f"records are named like {repeated[0]}#2."
            )
        if warning := self.media.missing():
            self.warnings.append(warning)

    def prefix_of(self, file: ManifestFile) -> str:
        """It stands before the position of a record that has no id."""
        return f"{valid_unicode(file.name)}:" if self._is_folder else ""

    def unused_id(self, given: str) -> str:
        name = given
        while name in self._repeats:
            self._repeats[given] += 1
            name = f"{given}#{self._repeats[given]}"
        self._repeats[name] = 1
        return name

    def rows(self, name: str) -> Generator[Row]:
        """The rows of one manifest file as they were parsed, each with its place."""
        folder = self._source if self._is_folder else self._source.parent
        names = names_for(folder, name, {})
        return ManifestFile(below(folder, name), name, self._settings, names).rows()

    def split_of(self, file: ManifestFile) -> str | None:
        """The name of a lone manifest gives none."""
        return split_in_path(file.name) if self._is_folder else None

    def finding_warnings(self) -> list[str]:
        """The findings of readable records, in a line each, for callers that have no report."""
        return [
            f"{_records_have(count)} the finding {code}. {first}"
            for code, count, first in self.remarks.findings.commonest()
            if code not in unread.DOUBTS  # They are among `warnings` already.
        ]

    def _read(
        self,
        sample: Sample[Record],
        row: object,
        file: ManifestFile,
        bare: BareText | None,
        where: str,
    ) -> None:
        try:
            if isinstance(row, Rejected):
                raise row
            fields = file.importer.fields(row)
            assert isinstance(row, dict)
            self._name_and_split(sample, fields, where)
            if bare and (turns := bare.turns(fields)):
                sample.spec, sample.columns = {"turns": turns}, file.columns(row, ())
                sample.nbytes = sum([len(text) for _, text in turns])
            else:
                self._fill(sample, row, fields, file, where)
        except Rejected as fault:
            sample.findings.insert(0, Finding(fault.code, fault.message))
        if sample.findings:
            sample.findings = [Finding(code, f"{where}: {text}") for code, text in sample.findings]
            for code, message in sample.findings if sample.spec else ():
                self.remarks.findings.add(code, message)

    def _name_and_split(self, sample: Sample[Record], fields: Fields, where: str) -> None:
        if isinstance(name := fields.get("id"), float) and name.is_integer():
            name = int(name)  # A table with a gap in its ids holds them as floats.
        if name is not None and str(name).strip():
            sample.id, sample.positional = valid_unicode(str(name).strip()), False
        if "split" in fields:
            sample.split = split_named(str(fields["split"])) or sample.split
        if "split" in fields and not sample.split:
            known = "is not train, valid or test. Such records are shared out, mostly to train."
            self.remarks.doubts.add(f"the split {excerpt(fields['split'])}, which {known}", where)

    def _fill(
        self, sample: Sample[Record], row: Fields, fields: Fields, file: ManifestFile, where: str
    ) -> None:
        try:
            imported = file.importer.conversation(row, fields)
        except Rejected:
            sample.columns = file.columns(row, None)
            raise
        sample.columns = file.columns(row, imported.read)
        doubts = list(unread.suspect_keys(fields, imported.conversation))
        for doubt in doubts:
            self.remarks.doubts.add(doubt.message, where)
        conversation = self._with_placeholders(self._chosen_media(imported[0], sample), fields)
        conversation, findings = checked(conversation, self._settings.fixes.literal_tags)
        sample.findings += [*findings, *unread.key_findings(fields, imported, doubts)]
        if conversation.images or conversation.videos:
            self.remarks.has_media = True
            subfolder = "" if self._settings.media_root else file.media_folder
            conversation = self.media.located(conversation, sample, subfolder)
        record = conversation.spec()
        check_record(record)
        texts = [text for _, text in record["turns"]]
        sample.spec, sample.nbytes = record, sum(map(len, texts + sources_of(record)))

    def _chosen_media(self, conversation: Conversation, sample: Sample[Record]) -> Conversation:
        """Ovis takes the images and leaves the video, which then need not exist."""
        has_both = conversation.images and conversation.videos
        if not has_both or self._settings.profile.family.mixes_media:
            return conversation
        text = "".join(turn.text for turn in conversation.turns)
        if self._settings.fixes.video_beside_image and VIDEO_TAG in text:
            has_images = IMAGE_TAG in text
            return (
                conversation if has_images else replace(conversation, images=(), image_options=())
            )
        message = (
            "It has images and a video, and Ovis ignores the video. Remove one, or give the text a "
            "<video> and set fixes.video_beside_image."
        )
        sample.findings.append(Finding("video_ignored", message))
        return replace(conversation, videos=(), video_options=())

    def _with_placeholders(self, conversation: Conversation, fields: Fields) -> Conversation:
        if placeholders.is_matched(conversation):
            return conversation
        if conversation.plain:
            return placeholders.with_every_tag_literal(conversation)
        fixes = {"missing_placeholders": placeholders.with_missing_placeholders}
        if not unread.may_hide_media(fields):
            fixes = {"literal_tags": placeholders.with_literal_tags, **fixes}
        for name, fix in fixes.items():
            fixed = fix(conversation)
            if getattr(self._settings.fixes, name):
                conversation = fixed
            elif fixed is not conversation:
                self.needed_fixes[name] += 1
        return conversation


def _records_have(count: int) -> str:
    return f"{counted(count, 'record')} {'has' if count == 1 else 'have'}"
