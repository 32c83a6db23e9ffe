"""Large sources of each kind, in ten equal parts, so that one part is a tenth of the whole."""

import json
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import REAL_DATA

PARTS = 10


def write_midi(folder: Path, copies_a_part: int) -> None:
    """Copies of the real corpus, each with the pitches of every octave shuffled in its own way."""
    paths = sorted((REAL_DATA / "midi" / "corpus").rglob("*.mid"))
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(_write_song, folder, copies_a_part), enumerate(paths)))


def _write_song(folder: Path, copies_a_part: int, numbered: tuple[int, Path]) -> None:
    import symusic

    score = symusic.Score(numbered[1])
    tracks = [(track, track.notes.numpy()) for track in score.tracks if not track.is_drum]
    for copy in range(PARTS * copies_a_part):
        octave = np.random.default_rng(copy).permutation(12)
        for track, notes in tracks:
            pitch = notes["pitch"].astype(int)
            moved = np.minimum(pitch // 12 * 12 + octave[pitch % 12], 127).astype(np.int8)
            track.notes = symusic.Note.from_numpy(**{**notes, "pitch": moved})
        (part := folder / str(copy % PARTS)).mkdir(parents=True, exist_ok=True)
        score.dump_midi(part / f"{copy}-{numbered[0]}.mid")


def write_conversations(folder: Path, records_a_part: int) -> None:
    """`whole.jsonl`, `part.jsonl` and `one.jsonl`: records with a 1600 x 1200 JPEG each."""
    folder.mkdir(parents=True)
    count = PARTS * records_a_part
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(write_photograph, folder), range(count), chunksize=20))
    for name, size in (("whole", count), ("part", records_a_part), ("one", 1)):
        (folder / f"{name}.jsonl").write_text("".join(map(record, range(size))))


def write_photograph(folder: Path, number: int) -> None:
    _picture(np.random.default_rng(number), 1600, 1200).save(folder / f"{number}.jpg", quality=90)


def record(number: int) -> str:
    turns = [("human", f"<image>\nDescribe picture {number}."), ("gpt", "It shows colours. " * 20)]
    conversation = [{"from": role, "value": text} for role, text in turns]
    fields = {"id": f"r{number}", "image": f"{number}.jpg", "conversations": conversation}
    return json.dumps(fields) + "\n"


def write_pairs(folder: Path, pairs_a_part: int) -> None:
    """`whole` and `part`: 256 x 256 PNG tiles, as LEVIR-CD is commonly cut."""
    with ProcessPoolExecutor() as pool:
        numbers = range(PARTS * pairs_a_part)
        list(pool.map(partial(_write_pair, folder, pairs_a_part), numbers, chunksize=20))


def _write_pair(folder: Path, pairs_a_part: int, number: int) -> None:
    rng = np.random.default_rng(number)
    mask = Image.fromarray(rng.random((8, 8)) < 0.1).resize((256, 256)).convert("L")
    for role, image in (
        ("A", _picture(rng, 256, 256)),
        ("B", _picture(rng, 256, 256)),
        ("label", mask),
    ):
        (path := folder / "whole" / role / f"{number}.png").parent.mkdir(
            parents=True, exist_ok=True
        )
        image.save(path, compress_level=1)
        if number < pairs_a_part:
            (folder / "part" / role).mkdir(parents=True, exist_ok=True)
            (folder / "part" / role / path.name).hardlink_to(path)


def _picture(rng: np.random.Generator, width: int, height: int) -> Image.Image:
    noise = rng.integers(0, 256, (height // 16, width // 16, 3), np.uint8)
    return Image.fromarray(noise).resize((width, height), Image.Resampling.BILINEAR)
