"""The tokenizer that ships with a model: a vocabulary and its merges, in one file."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypeAlias, TypeVar, cast, overload

import numpy as np

from batchwright.arguments import whole_number
from batchwright.atomic import write_atomically
from batchwright.bpe.checks import Ids, Merge, Merges
from batchwright.bpe.table import MergeTable
from batchwright.errors import UsageError, unknown
from batchwright.findings import evaluate
from batchwright.kinds.midi.checks import KEEPS_THE_SOUND
from batchwright.kinds.midi.scores.score import Limits, Score, SymusicScore
from batchwright.kinds.midi.scores.selection import Choice, select_tracks
from batchwright.kinds.midi.tokens.pretrained import FILE_NAME, pretrained_file
from batchwright.kinds.midi.tokens.vocabulary import (
    BEND_SEMITONES,
    EOS,
    FIRST_OPTIONS,
    PAD,
    STEP_MS,
    STEPS_PER_QUARTER,
    Sustain,
    Time,
    Vocabulary,
)
from batchwright.spelling import folded

if TYPE_CHECKING:
    from pretty_midi import PrettyMIDI

Piece: TypeAlias = "PrettyMIDI | SymusicScore | str | os.PathLike[str] | bytes"
_T = TypeVar("_T")
FORMAT_NAME = "batchwright-midi-tokenizer"
_DEFAULT_LIMITS = Limits()


class MidiWarning(UserWarning):
    """Warns that a file had a defect, or that the tokens change its sound.

    The message starts with the finding's code.
    """


class Tokenizer:
    """Turns a piece of music into token ids, and ids back into music.

    `merges` are the BPE merges to apply. The keywords mean what the settings under `tokens` do.
    """

    pad_id = PAD
    eos_id = EOS

    def __init__(
        self,
        merges: Merges = (),
        *,
        steps_per_quarter: int = STEPS_PER_QUARTER,
        sustain: Sustain = "drop",
        bends: bool = False,
        extra: Iterable[str] = (),
        time: Time = "beats",
        step_ms: int = STEP_MS,
        tracks: bool = False,
        track_names: Iterable[str] = (),
        bend_range: int = BEND_SEMITONES,
    ) -> None:
        self.vocabulary = Vocabulary(
            steps_per_quarter,
            sustain,
            bends,
            _listed(extra),
            time=time,
            step_ms=step_ms,
            tracks=tracks,
            track_names=_listed(track_names),
            bend_range=bend_range,
        )
        self.table = MergeTable(merges, self.vocabulary.size)

    @property
    def merges(self) -> list[Merge]:
        return self.table.merges

    @property
    def vocab_size(self) -> int:
        """The number of ids that a model needs."""
        return self.table.vocab_size

    def __len__(self) -> int:
        return self.vocab_size

    def with_merges(self, merges: Merges) -> Tokenizer:
        return Tokenizer(merges, **asdict(self.vocabulary))

    def encode(
        self,
        piece: Piece,
        *,
        limits: Limits = _DEFAULT_LIMITS,
        keep: Iterable[Choice] = (),
        drop: Iterable[Choice] = (),
        given: Iterable[str] = (),
    ) -> list[int]:
        """Returns the merged ids of a path, bytes, a `PrettyMIDI` or a symusic Score.

        It raises `Rejected` for a file that cannot be read, and issues a `MidiWarning` for each
        defect that it could read past.

        `keep`, `drop` and `given` mean what the settings under `tracks` do. With `given`, the ids
        up to and including GIVEN_END are the prompt for a model that was trained to accompany.
        """
        places = self.vocabulary.places_of(_listed(given))
        ids = _base_ids(piece, self.vocabulary, limits, _listed(keep), _listed(drop))
        if places:
            from batchwright.kinds.midi.tokens.excerpts import Excerpts

            ids = Excerpts(ids, self.vocabulary, places).whole()
        return self.table.apply(ids).tolist()

    @overload
    def decode(self, ids: Ids, *, return_skipped: Literal[False] = False) -> PrettyMIDI: ...
    @overload
    def decode(self, ids: Ids, *, return_skipped: Literal[True]) -> tuple[PrettyMIDI, int]: ...
    def decode(
        self, ids: Ids, *, return_skipped: bool = False
    ) -> PrettyMIDI | tuple[PrettyMIDI, int]:
        """Turns ids into a `PrettyMIDI`, stopping at the first EOS.

        It takes whatever a model emits, and skips the ids that make no sense where they stand. With
        `return_skipped`, it returns the piece and the number of those ids.
        """
        from batchwright.kinds.midi.scores.pretty import to_pretty_midi

        score, skipped = self.decode_score(ids)
        piece = to_pretty_midi(score, self.vocabulary.bend_range)
        return (piece, skipped) if return_skipped else piece

    def decode_score(self, ids: Ids) -> tuple[Score, int]:
        from batchwright.kinds.midi.tokens.decoder import decode_score

        array = np.asarray(ids.tolist() if hasattr(ids, "tolist") else list(ids))
        if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
            raise UsageError(
                f"ids must be one sequence of integers, not {array.dtype} of shape {array.shape}. "
                "Decode a batch row by row."
            )
        known = array[(array >= 0) & (array < self.vocab_size)]
        score, skipped = decode_score(self.table.unapply(known), self.vocabulary)
        return score, skipped + len(array) - len(known)

    def token_id(self, name: str) -> int:
        """Returns the id of a base token, such as "EOS", "Pitch_60" or one of your `extra`."""
        if name not in self._ids:
            if isinstance(name, str) and folded(name) in self._condition_ids:
                return self._condition_ids[folded(name)]
            error = unknown("token", name, self.vocabulary.extra)
            raise UsageError(f"{error} Built-in tokens have names like Pitch_60.")
        return self._ids[name]

    def token_name(self, token: int) -> str:
        """Returns the name of an id. For a merged id, it lists the names of its base tokens."""
        token = whole_number("A token", token, 0, self.vocab_size - 1)
        return " ".join(self.vocabulary.names[base] for base in self.table.unapply([token]))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves the options and the merges in one JSON file, which `load` reads."""
        write_atomically(Path(path), self.to_bytes())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Tokenizer:
        """Reads a file that `save` wrote, or a built dataset's `bpe/tokenizer.json`."""
        try:
            return cls.from_bytes(Path(path).read_bytes(), os.fspath(path))
        except (FileNotFoundError, IsADirectoryError):
            raise UsageError(f"{path} is not a file. Name a saved tokenizer.json.") from None

    def save_pretrained(self, folder: str | os.PathLike[str]) -> Path:
        """Saves the tokenizer in a model's folder, as `batchwright_tokenizer.json`."""
        if Path(folder).is_file():
            raise UsageError(f"{folder} is a file. Name the model's folder.")
        self.save(path := Path(folder) / FILE_NAME)
        return path

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike[str],
        *,
        subfolder: str = "",
        revision: str | None = None,
        token: str | bool | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        local_files_only: bool = False,
    ) -> Tokenizer:
        """Loads what `save_pretrained` wrote, from a folder or from the Hugging Face Hub.

        The keywords mean what they do for the Hub's own client.
        """
        return cls.load(
            pretrained_file(name, subfolder, revision, token, cache_dir, local_files_only)
        )

    def to_bytes(self) -> bytes:
        fields = {
            "format": FORMAT_NAME,
            "version": _version(self.vocabulary.options()),
            "settings": self.vocabulary.options(),
            "vocabulary": self.vocabulary.names,
            "merges": self.merges,
        }
        lines = (f' "{name}": {json.dumps(value, default=int)}' for name, value in fields.items())
        return ("{\n" + ",\n".join(lines) + "\n}\n").encode()

    @classmethod
    def from_bytes(cls, content: bytes, origin: str) -> Tokenizer:
        try:
            fields = json.loads(content)
            if not isinstance(fields, dict) or fields.get("format") != FORMAT_NAME:
                raise UsageError("It is another kind of file. Name a saved tokenizer.json.")
            if fields["version"] > _version(fields["settings"]):
                raise UsageError(f"It has format {fields['version']}. Upgrade Batchwright.")
            tokenizer = cls(fields["merges"], **fields["settings"])
            if fields["vocabulary"] != tokenizer.vocabulary.names:
                raise UsageError("Its vocabulary does not match its settings. Restore it.")
        except UsageError as error:
            raise UsageError(f"Cannot use {origin} as a tokenizer. {error}") from None
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise UsageError(
                f"Cannot use {origin} as a tokenizer. It is damaged ({error!r:.200}). Restore it."
            ) from None
        return tokenizer

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {name: token for token, name in enumerate(self.vocabulary.names)}

    @cached_property
    def _condition_ids(self) -> dict[str, int]:
        """Tokens such as `genre=Jazz`, by their folded names."""
        return {
            folded(name): self._ids[name] for name in self.vocabulary.extra[::-1] if "=" in name
        }

    @cached_property
    def base_lengths(self) -> np.ndarray:
        """An array that says, for each id, how many base ids it stands for."""
        return self._summed(np.ones(self.vocabulary.size, np.int64))

    @cached_property
    def note_counts(self) -> np.ndarray:
        """An array that says, for each id, how many notes start in it."""
        layout, base = self.vocabulary.layout, np.arange(self.vocabulary.size)
        return self._summed((base >= layout.pitch) & (base < layout.velocity))

    def _summed(self, of_base_ids: np.ndarray) -> np.ndarray:
        sums = of_base_ids.tolist()
        for left, right, _ in self.merges:
            sums.append(min(sums[left] + sums[right], 2**32))  # Each merge can double it.
        return np.array(sums, np.int64)


def _version(options: Iterable[str]) -> int:
    """The oldest format that has these options, so that earlier releases open what they can."""
    return 1 if set(options) <= set(FIRST_OPTIONS) else 2


_DEFAULT_VOCABULARY = Vocabulary()


def encode(piece: Piece, *, limits: Limits = _DEFAULT_LIMITS) -> list[int]:
    """Returns a piece's ids in the default vocabulary, with no merges applied.

    The piece may be a path, bytes, a `PrettyMIDI` or a symusic Score.
    """
    return _base_ids(piece, _DEFAULT_VOCABULARY, limits).tolist()


@overload
def decode(
    ids: Ids, merges: Merges = (), *, return_skipped: Literal[False] = False
) -> PrettyMIDI: ...
@overload
def decode(
    ids: Ids, merges: Merges = (), *, return_skipped: Literal[True]
) -> tuple[PrettyMIDI, int]: ...
def decode(
    ids: Ids, merges: Merges = (), *, return_skipped: bool = False
) -> PrettyMIDI | tuple[PrettyMIDI, int]:
    """Turns ids of the default vocabulary into a `PrettyMIDI`, as `Tokenizer.decode` does."""
    piece, skipped = Tokenizer(merges).decode(ids, return_skipped=True)
    return (piece, skipped) if return_skipped else piece


def _base_ids(
    piece: Piece,
    vocabulary: Vocabulary,
    limits: Limits,
    keep: Sequence[Choice] = (),
    drop: Sequence[Choice] = (),
) -> np.ndarray:
    from batchwright.kinds.midi.scores import objects
    from batchwright.kinds.midi.scores.reader import read_file, read_score
    from batchwright.kinds.midi.tokens.encoder import encode_score

    where = ""
    if isinstance(piece, bytes | bytearray | memoryview):
        score = read_score(bytes(piece), limits)
    elif isinstance(piece, str | os.PathLike):
        score, where = read_score(read_file(piece, limits), limits), f" ({os.fspath(piece)})"
    elif hasattr(piece, "get_tempo_changes"):
        score = objects.from_pretty_midi(piece, limits)
    elif hasattr(piece, "dumps_midi"):
        score = objects.from_symusic(piece, limits)
    else:
        raise UsageError(
            f"Cannot encode a {type(piece).__name__}. Give a PrettyMIDI, a symusic Score, a path "
            "or bytes."
        )
    ids, counts = encode_score(select_tracks(score, keep, drop), vocabulary, limits)
    for code, message in (*score.defects, *evaluate(KEEPS_THE_SOUND, counts)):
        warnings.warn(f"{code}: {message}{where}", MidiWarning, stacklevel=3)
    return ids


def _listed(values: Iterable[_T] | _T) -> tuple[_T, ...]:
    """One name or number stands for a list of it."""
    is_several = isinstance(values, Iterable) and not isinstance(values, str)
    return cast(tuple[_T, ...], tuple(cast(Iterable[_T], values)) if is_several else (values,))
