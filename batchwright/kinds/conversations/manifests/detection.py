"""Describes a source for `batchwright add`: its objective, its model's profile and its fixes."""

import copy
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path

from batchwright.errors import BatchwrightError, SourceError, UsageError
from batchwright.kinds.base import Detection
from batchwright.kinds.conversations.manifests.containers import SUFFIXES
from batchwright.kinds.conversations.manifests.objectives import objective_of
from batchwright.kinds.conversations.manifests.packed import may_hold_manifests
from batchwright.kinds.conversations.manifests.parts import Parts
from batchwright.kinds.conversations.manifests.trial import Trial
from batchwright.kinds.conversations.manifests.values import truth_of
from batchwright.kinds.conversations.manifests.webdataset import is_shard
from batchwright.kinds.conversations.profiles.choosing import choose_profile
from batchwright.kinds.conversations.records import JsonObject, Objective
from batchwright.kinds.conversations.settings import ConversationSettings
from batchwright.settings import parse, set_at, value_at
from batchwright.sources.compression import without_compression
from batchwright.sources.expansion import expanded
from batchwright.sources.paths import given_path
from batchwright.sources.source import is_archive_file
from batchwright.terminal import counted

_READING = ("rename", "objective", "read_packed")
_RECORDS_READ = 5000
_RECORDS_OF_EACH_FILE = 200
_OBJECTIVE_NOTES = {
    "preference": "The records are pairs of a chosen and a rejected answer.",
    "unpaired": "The records are answers labelled as good or bad, as for KTO.",
    "text": "The records are plain documents, as for pre-training.",
}
_FIX_NOTES = {
    "missing_placeholders": "Media have no placeholder in {}, so one goes before the question.",
    "literal_tags": "An <image> or <video> stands for no medium in {}, so it is read as text.",
}
_DOUBT_NOTES = {
    "ambiguous_key": "A key may be meant for the model, so its records are rejected until you say.",
    "disliked_answer": "A `label` of false or 0 may mark a bad answer, so its records are rejected "
    "until you say.",
}
_LATER_DOUBTS = (
    f"Only {_RECORDS_READ:,} records were read. A later one is rejected if it has an unread key "
    "that may change what the model learns."
)


def detect(source: Path, given: Mapping[str, object]) -> Detection | None:
    # The other settings may be meant for another kind.
    own = {"kind": "conversations", "source": str(source)}
    reading = own | {key: given[key] for key in _READING if key in given}
    if _is_text_file(source, given):
        reading.setdefault("objective", "text")
    if (parts := _parts(source, parse(ConversationSettings, reading))) is None:
        return None
    found = Detection("")
    objective = given.get("objective") or reading.get("objective") or _objective(parts)
    if objective != "sft" and "objective" not in given:
        found.settings["objective"] = objective
        found.notes.append(_OBJECTIVE_NOTES[str(objective)])
    _choose_profile(given, found)
    trial = Trial(source, _settings(own, given, found), _RECORDS_READ)
    if needed := [one for one in _needed(trial) if value_at(given, one[0]) is None]:
        for path, value, note in needed:
            found.settings[path] = value
            found.notes.append(note)
        trial = Trial(source, _settings(own, given, found), _RECORDS_READ)
    paths = [f"validate.severity.{code}" for code in trial.later_doubts()]
    if paths := [path for path in paths if value_at(given, path) is None]:
        found.settings |= dict.fromkeys(paths, "reject")
        found.notes.append(_LATER_DOUBTS)
    found.summary, found.splits = _summary(trial), trial.splits
    said = "".join(found.notes)  # A model that cannot be read has been reported already.
    found.notes[:0] = [note for note in trial.notes() if note not in said]
    found.is_blocked = trial.is_blocked
    return found


def _is_text_file(source: Path, given: Mapping[str, object]) -> bool:
    """Lines of text are claimed only for a model, and only if they are no manifest in disguise."""
    if not (source.is_file() and without_compression(source.name).lower().endswith(".txt")):
        return False
    with source.open("rb") as packed, expanded(packed, source, source.name) as file:
        is_json = file.read(64).lstrip(b"\xef\xbb\xbf \t\r\n").startswith((b"{", b"[{", b"[\n"))
    plain = parse(ConversationSettings, {"kind": "conversations", "source": str(source)})
    try:
        is_manifest = is_json or Parts(source, plain).files[0].dialect is not None
    except SourceError:
        is_manifest = False
    return not is_manifest and not given.keys().isdisjoint(("tokenizer", "profile"))


def _parts(source: Path, settings: ConversationSettings) -> Parts | None:
    """None if the source is not ours. Raises `SourceError` if it seems ours but cannot be read."""
    is_manifest = source.is_file() and without_compression(source.name).lower().endswith(SUFFIXES)
    try:
        if is_archive_file(source):
            if not may_hold_manifests(source):
                return None
            is_manifest = is_shard(source)
        parts = Parts(source, settings)
    except SourceError:
        if is_manifest:
            raise  # No other kind reads such a file, and the message says what is wrong with it.
        return None
    dialects = {file.dialect for file in (*parts.files, *parts.other_objectives)} - {None}
    # Captions of songs or of scenes have a `text` too, and lie among many files of their own.
    is_crowded = len(parts.others) > 2 * len(parts.files + parts.other_objectives) + 3
    if dialects - {"text"} or (dialects and (not is_crowded or settings.objective == "text")):
        return parts
    if is_manifest and (fault := parts.files[0].first_fault()):
        raise SourceError(fault)
    if not dialects:
        parts.require_some()
    return None


def _objective(parts: Parts) -> Objective:
    """That of most records. Labels count only if some are false, as `sft` is right otherwise."""
    files = [*parts.files, *parts.other_objectives]
    each = max(_RECORDS_READ // len(files), _RECORDS_OF_EACH_FILE)
    votes: Counter[Objective] = Counter()
    has_bad_answers = False
    for fields in islice(chain.from_iterable(f.first_records(each) for f in files), _RECORDS_READ):
        votes[objective := objective_of(fields)] += 1
        if objective == "unpaired":
            has_bad_answers |= not truth_of(fields.get("kto_tag", fields.get("label")))
    if not has_bad_answers:
        votes["sft"] += votes.pop("unpaired", 0)
    return votes.most_common(1)[0][0]


def _choose_profile(given: Mapping[str, object], found: Detection) -> None:
    try:
        choice = choose_profile(given, given_path)
    except BatchwrightError as error:
        found.notes.append(f"{error} The profile could not be chosen, so check profile.name.")
        return
    for path, value in _dotted(choice.settings):
        if (value_at(given, path) is None) != (value is None):
            found.settings[path] = value
    found.notes += choice.notes


def _dotted(values: JsonObject) -> Iterator[tuple[str, object]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from ((f"{key}.{inner}", item) for inner, item in value.items())
        else:
            yield key, value


def _needed(trial: Trial) -> Iterator[tuple[str, object, str]]:
    """Each is a setting, its value and the reason."""
    for name, count in trial.scan.needed_fixes.items():
        yield f"fixes.{name}", True, _FIX_NOTES[name].format(counted(count, "record"))
    for code in sorted(trial.doubts):
        yield f"validate.severity.{code}", "reject", _DOUBT_NOTES[code]
    if not trial.scan.parts.packed and trial.scan.media.missing_are_packed():
        yield "read_packed", True, "The media lie inside archives, which are read in place."


def _settings(
    own: Mapping[str, object], given: Mapping[str, object], found: Detection
) -> ConversationSettings:
    """As they will be written. If they are faulty, which `add` goes on to say, only a few."""
    values = {**copy.deepcopy(dict(given)), **own}
    if isinstance(name := values.get("profile"), str):
        values["profile"] = {"name": name}
    for path, value in found.settings.items():
        set_at(values, path, value)
    try:
        return parse(ConversationSettings, values)
    except UsageError:
        kept = {key: values[key] for key in (*own, *_READING) if key in values}
        return parse(ConversationSettings, kept)


def _summary(trial: Trial) -> str:
    files = trial.scan.parts.files
    summary = f"{'over ' * trial.has_more}{counted(trial.count, 'record')} of conversations"
    dialects = " and ".join(sorted({file.dialect for file in files if file.dialect}))
    summary += f", in the dialect {dialects}" + f", in {len(files):,} files" * (len(files) > 1)
    others = trial.scan.parts.passed_over()
    return f"{summary}, passing over {others}" if others else summary
