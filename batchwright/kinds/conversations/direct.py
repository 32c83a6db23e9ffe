"""A manifest as a Dataset, with no workspace: each item is decoded when it is asked for."""

import json
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from batchwright.errors import Rejected, SourceError
from batchwright.kinds.conversations.batches.base import Rendered
from batchwright.kinds.conversations.batches.items import ConversationItems, ItemContents
from batchwright.kinds.conversations.manifests.packed import root_of
from batchwright.kinds.conversations.measure import FINAL_CODES, Judge
from batchwright.kinds.conversations.profiles.base import EncodedRecord
from batchwright.kinds.conversations.profiles.choosing import format_warnings
from batchwright.kinds.conversations.profiles.model_files import model_content
from batchwright.kinds.conversations.records import JsonObject
from batchwright.kinds.conversations.scan import ManifestScan
from batchwright.kinds.conversations.settings import ConversationSettings
from batchwright.loading.identity import OPTION, digest_of_arrays, settings_content
from batchwright.settings import parse
from batchwright.sources.paths import given_path
from batchwright.store.hashing import digest_of
from batchwright.store.strings import Strings, pack_strings

StrPath = str | os.PathLike[str]
_SECTIONS = (
    *("fixes", "rename", "limits", "allow_outside_root", "read_packed", "dummy_image"),
    *("objective", "text_prompts", "system_prompt", "train_on"),
)
_DECIDING = (
    *("profile", "fixes", "pad_token", "dummy_image"),
    *("objective", "system_prompt", "train_on"),
)
_WARNED_ON_ACCESS = (
    *("text_dropped", "no_stop_token", "box_coordinates"),
    *("equal_answers", "difference_truncated"),
)


class ConversationDataset(ConversationItems):
    """Reads a manifest without a workspace, and decodes each record when you ask for it.

    `dataset[i]` gives the tensors of record `i`, or raises `Rejected`.

    `settings` are those under `profile`, such as `patch_size`, and also `fixes`, `rename`,
    `limits`, `allow_outside_root`, `read_packed`, `dummy_image`, `objective`, `text_prompts`,
    `system_prompt` and `train_on`. `profile` is a name or a mapping. Under the objective `text`, an
    item is one window of a record, so every record is tokenised at once to count them.
    """

    kind, split = "conversations", "train"

    def __init__(
        self,
        manifest: StrPath,
        *,
        tokenizer: StrPath | None = None,
        media_root: StrPath | None = None,
        pad_token: str | None = None,
        profile: str | Mapping[str, object] = "ovis2.5",
        pixels: str = "float32",
        **settings: object,
    ) -> None:
        given: JsonObject = {"source": manifest, "tokenizer": tokenizer, "media_root": media_root}
        given |= {key: settings.pop(key) for key in _SECTIONS if key in settings}
        profile = {**({"name": profile} if isinstance(profile, str) else profile), **settings}
        values = {**_plain(given), "kind": self.kind, "pad_token": pad_token}
        self._settings = chosen = parse(ConversationSettings, values | {"profile": _plain(profile)})
        if not (source := given_path(chosen.source)).exists():
            raise SourceError(f"The manifest {source} does not exist. Correct its path.")
        self._root = root_of(source, given_path(chosen.media_root) if chosen.media_root else None)
        self._content, self._warned = model_content(chosen, given_path), set[str]()
        layout, scan = self._judge.encoder.layout, ManifestScan(source, self._root, chosen)
        records, kinds = self._read_manifest(scan)
        if chosen.dummy_image:
            layout = self._judge.encoder.evening_out(kinds)
        self._set_layout(layout, chosen.objective, pixels, chosen.dummy_image)
        self.vocabulary = layout.vocabulary(self._content)
        self._identify(records, pixels)
        if self.objective == "text":
            self._cut_into_windows()
        remarks = [*scan.warnings, *scan.finding_warnings()]
        for warning in (*format_warnings(chosen, given_path), *remarks):
            warnings.warn(warning, stacklevel=2)

    def _read_manifest(self, scan: ManifestScan) -> tuple[np.ndarray, set[str]]:
        """Gives the records' bytes, and the kinds of visual among them."""
        ids, origins, kinds = [], [], set[str]()

        def bodies() -> Iterator[str]:
            for sample in scan.samples():
                ids.append(sample.id)
                origins.append(", ".join(sample.origin or ()))
                kinds.update(kind for kind in ("image", "video") if f"{kind}s" in sample.spec)
                final = [finding for finding in sample.findings if finding.code in FINAL_CODES]
                yield json.dumps([sample.spec, final])

        text, offsets = pack_strings(bodies())
        if not ids:
            raise SourceError(f"{self._settings.source} holds no records. Correct its path.")
        self._records, self._origins = Strings(text, offsets), Strings(*pack_strings(origins))
        self.ids = self._record_ids = Strings(*pack_strings(ids))
        return text, kinds

    def _identify(self, records: np.ndarray, pixels: str) -> None:
        values = self._settings.model_dump(mode="json")
        released = {key: values[key] for key in ("profile", "fixes", "pad_token")}
        self.released_fingerprint = digest_of(records, self._content, released)
        # The model counts by its files, so that its folder may move.
        values["profile"]["model"] = None
        values["profile"].pop("compact_pixels", None)
        content = {
            **settings_content(ConversationSettings, values, _DECIDING),
            "records": digest_of_arrays(digest_of(records)),
            "tokenizer or profile": digest_of_arrays(self.vocabulary),
        }
        self.identify(content if pixels == "float32" else {**content, f"{OPTION}pixels": pixels})

    def _cut_into_windows(self) -> None:
        """A record that is rejected stays one item, which raises when it is read."""
        ids, self._windows = [], list[ItemContents | int]()
        for number, name in enumerate(self._record_ids):
            try:
                windows: Sequence[ItemContents | int] = [
                    ItemContents(row) for row in _rows(self._encoded(number))
                ]
            except Rejected:
                windows = [number]
            self._windows += windows
            ids += [f"{name}#{place}" for place in range(len(windows))]
        self.ids = Strings(*pack_strings(ids))

    @cached_property
    def _judge(self) -> Judge:
        return Judge(self._settings, self._content)

    def _contents(self, index: int) -> ItemContents:
        found = self._windows[index] if self.objective == "text" else index
        if isinstance(found, ItemContents):
            return found
        encoded, encoder = self._encoded(found), self._judge.encoder
        with self._naming(found):
            pixels = [encoder.render(v, encoder.pictures(v, encoded)) for v in encoded.visuals]
        visuals = [
            Rendered(visual.kind, visual.height, visual.width, visual.seconds, content)
            for visual, content in zip(encoded.visuals, pixels, strict=True)
        ]
        rows = _rows(encoded)
        rejected = rows[1] if self.objective == "preference" else None
        return ItemContents(rows[0], visuals, rejected, encoded.grounded.desirable)

    def _encoded(self, number: int) -> EncodedRecord:
        record, faults = json.loads(self._records[number])
        with self._naming(number):
            for code, message in faults:
                raise Rejected(code, message)
            encoded = self._judge.encoded(record, self._root)
        for code, message in encoded.findings:
            if code in _WARNED_ON_ACCESS and code not in self._warned:
                self._warned.add(code)
                warnings.warn(f"{self._name(number)}: {message} ({code})", stacklevel=2)
        return encoded

    @contextmanager
    def _naming(self, number: int) -> Iterator[None]:
        try:
            yield
        except Rejected as fault:
            has_origin = fault.message.startswith(f"{self._origins[number]}: ")
            name = f"Record {self._record_ids[number]}" if has_origin else self._name(number)
            raise Rejected(fault.code, f"{name}: {fault.message}") from None

    def _name(self, number: int) -> str:
        origin = self._origins[number]
        return f"Record {self._record_ids[number]}" + (f" ({origin})" if origin else "")

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "_judge"}


def _rows(encoded: EncodedRecord) -> list[np.ndarray]:
    return np.hsplit(encoded.tokens, np.cumsum(encoded.sizes[:-1], dtype=int))


def _plain(values: Mapping[str, object]) -> JsonObject:
    return {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in values.items()}
