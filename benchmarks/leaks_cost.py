"""What the search for near copies adds to a cold build, and how it grows with the samples.

The peer is a copy of the package whose kinds make no signatures. Both run their stages in one
process, so that DVC's fixed costs do not flatter the share.
"""

import gc
import json
import random
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sized
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from batchwright.kinds.change import duplicates as change
from batchwright.kinds.conversations import duplicates as conversations
from batchwright.kinds.midi import duplicates as midi
from batchwright.similarity.words import Text, sign_texts
from batchwright.testing import configure
from benchmarks import REAL_DATA, REPOSITORY, Result, lookalikes, sources
from benchmarks.lookalikes import near_pairs
from benchmarks.processes import timed
from benchmarks.records import TOKENIZER, write_text_records

_UNSIGNED = {
    "kinds/midi/duplicates.py": "signatures_of = lambda *_: {}",
    "kinds/conversations/duplicates.py": "signatures_of_many = lambda *_: {}",
    "kinds/change/duplicates.py": "Signer.add = Signer.signatures = lambda *_: {}",
    "similarity/thumbnails.py": "sign_picture = lambda *_: b''",
}
_BUILD = "from batchwright.testing import build; build('.', 'data')"


def write_prose(path: Path, count: int) -> None:
    """Records of about 850 bytes, in words that are as frequent as in real ones.

    One in a hundred is a near copy of the one before.
    """
    rng, words = random.Random(0), " ".join(chain(*lookalikes.texts(tuning=False))).split()
    turns: list[str] = []
    with path.open("w") as file:
        for number in range(count):
            fresh = [" ".join(rng.choices(words, k=size)) for size in (30, 85)]
            turns = lookalikes.reworded(turns, 0.03, rng) if number % 100 == 99 else fresh
            messages = [
                {"from": a, "value": b} for a, b in zip(("human", "gpt"), turns, strict=True)
            ]
            file.write(json.dumps({"id": number, "conversations": messages}) + "\n")


def copy_songs(folder: Path, step: int) -> int:
    folder.mkdir()
    songs = sorted((REAL_DATA / "midi" / "corpus").rglob("*.mid"))[::step]
    for number, path in enumerate(songs):
        shutil.copyfile(path, folder / f"{number}.mid")
    return len(songs)


def cold_build(root: Path, package: Path, source: Path, settings: Mapping[str, object]) -> float:
    configure(root, "data", source=source, split={"near_duplicates": True}, **settings)
    run = timed([sys.executable, "-c", _BUILD], root, PYTHONPATH=str(package))
    shutil.rmtree(root)
    return run.seconds


def builds(scratch: Path, scale: float) -> Iterator[Result]:
    # So that no timed build has to compile kernels. The peer's copy takes their cache along.
    copy_songs(scratch / "few", 100)
    cold_build(scratch / "workspace", REPOSITORY, scratch / "few", {"kind": "midi"})
    shutil.copytree(REPOSITORY / "batchwright", scratch / "peer" / "batchwright")
    for name, line in _UNSIGNED.items():
        with (scratch / "peer" / "batchwright" / name).open("a") as file:
            file.write(f"\n{line}\n")
    pairs, photographs, texts = (max(1, int(count * scale)) for count in (50, 20, 40_000))
    sources.write_pairs(scratch / "pairs", pairs)
    sources.write_conversations(scratch / "photographs", photographs)
    write_prose(scratch / "prose.jsonl", texts)
    write_text_records(scratch / "template.json", texts)
    songs = copy_songs(scratch / "songs", round(2 / scale))
    chat = {"kind": "conversations", "tokenizer": TOKENIZER}
    for name, source, settings in (
        (f"{10 * pairs:,} pairs", scratch / "pairs" / "whole", {"kind": "change"}),
        (f"{10 * photographs:,} photographs", scratch / "photographs" / "whole.jsonl", chat),
        (f"{texts:,} text records", scratch / "prose.jsonl", chat),
        (f"{texts:,} records made of 117 sentences", scratch / "template.json", chat),
        (f"{songs:,} MIDI files", scratch / "songs", {"kind": "midi"}),
    ):
        ours, peer = (
            cold_build(scratch / "workspace", package, source, settings)
            for package in (REPOSITORY, scratch / "peer")
        )
        remark = f"adds {ours / peer - 1:.0%}"
        yield Result(f"A cold build of {name}", "no signatures", ours, peer, "s", 1 / 1.15, remark)


# Each gives a search over that many samples, of which half are alike.
Search = Callable[[], Sized]


def among_texts(count: int) -> Search:
    rng, records = random.Random(0), lookalikes.nlvr_texts()
    crowded = [" ".join(lookalikes.texts(tuning=False)[0][-1].split()[:100])]
    words = sorted({word for question, _ in records for word in question.split()})
    texts = [
        lookalikes.reworded(crowded, 0.02, rng) if n % 2 else [" ".join(rng.choices(words, k=100))]
        for n in range(count)
    ]
    signed = [{"text": one} for one in sign_texts([Text("", turns) for turns in texts])]
    return partial(near_pairs, conversations.comparisons(), signed)


def among_tiles(count: int) -> Search:
    """Half are chips of one site, which are compared both as pictures and for overlaps."""
    rng, site = np.random.default_rng(0), lookalikes.sites(tuning=False)[0]
    chips = [site.crop((x, y, x + 96, y + 96)) for x, y in rng.integers(300, size=(count // 2, 2))]
    noise = rng.integers(256, size=(count // 2, 24, 24, 3), dtype=np.uint8)
    others = [Image.fromarray(levels).resize((96, 96)) for levels in noise]
    signed = list(map(lookalikes.sign_scene, chips + others))
    return partial(near_pairs, change.comparisons(footprints=True), signed)


def among_songs(count: int) -> Search:
    rng = np.random.default_rng(0)
    hashes = rng.integers(256, size=(count, 256), dtype=np.uint8)
    hashes[::2] = np.where(rng.random(hashes[::2].shape) < 0.8, hashes[0], hashes[::2])
    return partial(near_pairs, midi.comparisons(0.3), [{"top_voice": h.tobytes()} for h in hashes])


def among_footprints(count: int) -> Search:
    """Half lie on one site, where nearly every pair overlaps."""
    corners = np.random.default_rng(0).random((count, 2)) * np.resize([[200], [1e7]], (count, 1))
    grids = (["EPSG:32633", [1, 0, x, 0, -1, y], 256, 256] for x, y in corners.tolist())
    sketches = [json.dumps({"frames": [], "footprint": grid}).encode() for grid in grids]
    return lambda: list(change.relate(sketches, footprints=True))


def growth(scale: float) -> Iterator[Result]:
    for noun, make, count in (
        ("texts", among_texts, 4000),
        ("tiles", among_tiles, 400),
        ("songs", among_songs, 3000),
        ("footprints", among_footprints, 2000),
    ):
        small, large = (make(int(count * scale) * times) for times in (1, 10))
        small()  # Loads the libraries.
        # A tenth is too quick to be timed once, and garbage from before is no part of a search.
        seconds = [0.0, 0.0]
        for place, searches in 2 * [(1, 10 * [small]), (0, [large])]:
            gc.collect()
            started = time.process_time()
            for search in searches:
                links = len(search())
            seconds[place] += (time.process_time() - started) / 2
        name = f"Searching {int(count * scale) * 10:,} {noun}, half of them alike"
        yield Result(name, "10 times a tenth", *seconds, "s", 10 / 12, f"{links:,} links")


def run(scale: float = 1) -> Iterator[Result]:
    yield from growth(scale)
    with tempfile.TemporaryDirectory() as scratch:
        yield from builds(Path(scratch), scale)
