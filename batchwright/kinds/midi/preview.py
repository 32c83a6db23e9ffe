"""What reports and previews show of MIDI data: piano rolls, playable files and tables."""

import io
import re
from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw

from batchwright.display import Attachment, Block, Passage, Picture, Table
from batchwright.kinds.midi.scores.score import BAR, NOTE, PHRASE, Score
from batchwright.kinds.midi.tokens.losses import LOSS_COLUMNS, loss_table
from batchwright.kinds.midi.tokens.tokenizer import Tokenizer
from batchwright.store.hashing import read_json
from batchwright.terminal import counted

if TYPE_CHECKING:
    from batchwright.store.built import Built

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_DRUM, _TEXT, _BAR, _PHRASE, _BLACK_KEY = "#555555", "#333333", "#c9c9c9", "#333333", "#f3f3f3"
FAULT = "#ff0000"
_TOKENS_SHOWN, _MERGES_SHOWN, _NOTES_DRAWN, _SECONDS_MARKED = 120, 20, 20_000, 30


def _marks(score: Score, kind: int) -> list[int]:
    """The ticks of its bars or phrases. With given tracks, the tokens have each twice."""
    return np.unique(score.of_kind(kind)["tick"]).tolist()


def piano_roll(
    score: Score,
    width: int,
    height: int,
    labelled: bool,
    faults: Sequence[tuple[int, int | None]] = (),
) -> bytes:
    """A PNG of a score, with a colour for each program of each track.

    Each of `faults` is a tick, which gets a red line, or with a pitch a ring around that note.
    """
    notes, bars = score.of_kind(NOTE)[:_NOTES_DRAWN], _marks(score, BAR)
    labels = list(map(str, range(1, len(bars) + 1)))
    if not bars:  # Time is in seconds.
        end = int(notes["end"].max(initial=0))
        seconds = float(score.seconds(end))
        marked = range(0, int(seconds) + 1, int(seconds) // _SECONDS_MARKED + 1) if end else ()
        turns = np.unique(np.append(score.tempo_map()[0], end))
        bars = np.interp(marked, score.seconds(turns), turns).round().astype(int).tolist()
        labels = [f"{at} s" for at in marked]
    pitches = notes["key"].tolist() or [60]
    low, high = min(pitches) - 2, max(pitches) + 3
    span = max(notes["end"].max(initial=0), max(bars, default=0) + score.ticks_per_quarter)
    span = max([span, *(tick for tick, _ in faults)])
    left, top = (30, 16) if labelled else (0, 0)
    across, up = (width - left - 1) / span, (height - top) / (high - low)
    image = Image.new("RGB", (width, height), "white")
    pen = ImageDraw.Draw(image)

    def y_of(pitch: int) -> float:
        return height - (pitch + 1 - low) * up

    for pitch in range(low, high):
        if pitch % 12 in (1, 3, 6, 8, 10):
            pen.rectangle((left, y_of(pitch), width, y_of(pitch - 1)), _BLACK_KEY)
        elif labelled and pitch % 12 == 0:
            pen.text((4, y_of(pitch) + up / 2 - 6), f"C{pitch // 12 - 1}", _TEXT)
    phrases, free_from = set(score.of_kind(PHRASE)["tick"].tolist()), 0.0
    for label, tick in zip(labels, bars, strict=True):
        x, opens = left + tick * across, tick in phrases
        pen.line((x, top, x, height), _PHRASE if opens else _BAR, 2 if opens and labelled else 1)
        if labelled and x >= free_from:
            pen.text((x, 2), label, _TEXT)
            free_from = x + 36
    voices = sorted(set(notes[~notes["drum"]][["track", "program"]].tolist()))
    colours = dict(zip(voices, cycle(_COLOURS)))
    for tick, end, pitch, drum, *voice in notes[
        ["tick", "end", "key", "drum", "track", "program"]
    ].tolist():
        colour = _DRUM if drum else colours[tuple(voice)]
        x, y = left + tick * across, y_of(pitch)
        right = max(x + 1, x + 2 if drum else left + end * across - 2)
        pen.rectangle((x, y, right, y + max(up - 1, 0)), colour)
    for tick, key in faults:
        x = left + tick * across
        if key is None:
            pen.line((x, top, x, height), FAULT, 3)
        else:
            pen.circle((x, y_of(key) + up / 2), 9, outline=FAULT, width=3)
    content = io.BytesIO()
    image.save(content, "PNG")
    return content.getvalue()


def preview(name: str, ids: np.ndarray, untrained: int, tokenizer: Tokenizer) -> list[Block]:
    score, _ = tokenizer.decode_score(ids)
    notes, vocabulary = score.of_kind(NOTE), tokenizer.vocabulary
    if vocabulary.in_seconds:
        span = f" in {float(score.seconds(notes['end'].max(initial=0))):.1f} seconds"
    else:
        bars, phrases = len(_marks(score, BAR)), len(_marks(score, PHRASE))
        span = (
            f", {counted(bars, 'bar')}, {counted(phrases, 'phrase')}. Dark lines open phrases and "
            "light ones bars"
        )
    colours = "tracks and programs" if vocabulary.tracks else "programs"
    caption = f"{counted(len(notes), 'note')}{span}. Colours are {colours}, and drums are grey."
    playable = io.BytesIO()
    tokenizer.decode(ids).write(playable)
    shown = ids[:_TOKENS_SHOWN].tolist()
    spans = [(f"[{tokenizer.token_name(t)}] ", at >= untrained) for at, t in enumerate(shown)]
    filename = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-")[-100:]
    return [
        Picture(caption, piano_roll(score, 960, 320, labelled=True)),
        Attachment(f"{filename}.mid", "audio/midi", playable.getvalue()),
        Passage(f"The first {len(shown)} of {counted(len(ids), 'token')}", spans),
    ]


def report_tables(built: "Built") -> list[Table]:
    from batchwright.store.table import column_names, read_table

    tokenizer = Tokenizer.load(built.path("bpe", "tokenizer.json"))
    fitted = read_json(built.path("bpe", "summary.json"))["metrics"]
    uses, base = np.load(built.path("bpe", "uses.npy")), tokenizer.vocabulary.size
    summary: list[list[str | int | float]] = [
        ["Base ids", base],
        ["Merges", fitted["merges"]],
        ["Training pieces counted", fitted["pieces"]],
        ["Their base tokens", fitted["base_tokens"]],
        ["Their merged tokens", fitted["merged_tokens"]],
        ["Compression", fitted["compression"]],
    ]
    commonest = (base + np.argsort(-uses[base:], kind="stable")[:_MERGES_SHOWN]).tolist()
    merges = [(token, tokenizer.token_name(token), int(uses[token])) for token in commonest]
    tables = [Table("BPE compression", ("Measure", "Value"), summary)]
    tables += [Table("Commonest merges", ("Id", "Tokens", "Uses"), merges)] * bool(merges)
    is_accepted, losses = read_table(built.folder, ["split"])["split"].notna(), []
    for column in filter(column_names(built.folder).__contains__, LOSS_COLUMNS):  # One at a time.
        accepted = read_table(built.folder, [column])[is_accepted]
        losses += loss_table(accepted, tokenizer.vocabulary.tracks)
    rows = [row for loss in losses for row in loss.rows]
    return tables + [loss._replace(rows=rows) for loss in losses[:1]]
