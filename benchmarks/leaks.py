"""How many disguised copies join their original, how many false links there are, and the cost.

`python -m benchmarks.leaks recall`, `... unseen` and `... cost` run one part alone. `... tuning` is
`recall` on the data on which the thresholds were chosen. The rules for pictures were also revised
after `recall` missed its targets, so `unseen` measures them on pictures that had no part in that.
It also takes the JPEG files in the folder that BATCHWRIGHT_PHOTOGRAPHS names, if that is set.
"""

import io
import os
import random
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image

from batchwright.kinds.change import duplicates as change
from batchwright.kinds.conversations import duplicates as conversations
from batchwright.kinds.midi import Limits, decode, encode
from batchwright.kinds.midi import duplicates as midi
from batchwright.kinds.midi.scores.reader import read_score
from batchwright.kinds.midi.settings import Duplicates
from batchwright.similarity.comparing import Comparison
from batchwright.similarity.search import components
from benchmarks import REAL_DATA, Result, leaks_cost, lookalikes, unseen
from benchmarks.lookalikes import near_pairs, sign_photograph, sign_record, sign_scene

Signatures = dict[str, bytes]
PICTURES, SCENES = conversations.comparisons(), change.comparisons(footprints=False)
SIMILARITY = Duplicates().similarity


def recall(name: str, joined: Sequence[bool] | np.ndarray, wanted: float | None = None) -> Result:
    """The cost is the share that was missed."""
    missed, remark = 100 - 100 * float(np.mean(joined)), f"{sum(joined):,} of {len(joined):,} join"
    if wanted is None:
        return Result(f"{name}: missed", "exact copies alone", missed, 100, "%", None, remark)
    return Result(f"{name}: missed", "allowed", missed, 100 - wanted, "%", 1, remark)


def false_links(name: str, count: int, among: int) -> Result:
    return Result(f"{name}: false links", "allowed", count, 0, "links", 1, f"among {among:,}")


def joins(
    comparisons: Sequence[Comparison], originals: list[Signatures], copies: list[Signatures]
) -> np.ndarray:
    """Whether each copy is in the group of its original."""
    groups = components(2 * len(copies), near_pairs(comparisons, originals + copies))
    return groups[: len(copies)] == groups[len(copies) :]


def disguised(
    name: str,
    comparisons: Sequence[Comparison],
    sign: Callable[[Image.Image], Signatures],
    sets: Sequence[list[Image.Image]],
    wanted: float | None = 98,
) -> Iterator[Result]:
    originals, every = [list(map(sign, images)) for images in sets], []
    for label, disguise in lookalikes.PICTURE_DISGUISES.items():
        joined = []
        for images, signed in zip(sets, originals, strict=True):
            joined += joins(comparisons, signed, [sign(disguise(i)) for i in images]).tolist()
        every += joined
        yield recall(f"{name}, {label}", joined)
    yield recall(f"{name}, all disguises", every, wanted)
    has_detail = np.array([bool(one["pictures"]) for signed in originals for one in signed])
    if not has_detail.all():
        detailed = np.reshape(every, (-1, len(has_detail)))[:, has_detail].ravel()
        yield recall(f"{name}, without the {(~has_detail).sum()} that count as flat", detailed)
    links = sum(len(near_pairs(comparisons, signed)) for signed in originals)
    yield false_links(name, links, sum(map(len, sets)))


def pictures(tuning: bool) -> Iterator[Result]:
    yield from disguised("Photographs", PICTURES, sign_photograph, [lookalikes.photographs(tuning)])
    sites = lookalikes.sites(tuning)
    sets = [list(lookalikes.tiles(site, side).values()) for site in sites for side in (64, 100)]
    yield from disguised("Disjoint Landsat tiles", SCENES, sign_scene, sets)
    drawn = {"Charts and pages": list(lookalikes.charts_and_pages(1000, tuning))}
    for name, images in (drawn if tuning else {**drawn, "NLVR": lookalikes.drawings()}).items():
        yield from on_templates(name, images)
    yield from overlaps("Tiles", sites)


def unseen_pictures(tuning: bool = False) -> Iterator[Result]:
    word = "Studied" if tuning else "Unseen"
    yield from disguised(f"{word} crops", PICTURES, sign_photograph, [unseen.photographs(tuning)])
    if not tuning and (folder := os.environ.get("BATCHWRIGHT_PHOTOGRAPHS")):
        others = unseen.crops(Path(folder).glob("*.jpg"), 3, 1536)
        yield from disguised("Ninths of other photographs", PICTURES, sign_photograph, [others])
    for name, sites, sides in (
        (f"{word} Landsat tiles", unseen.landsat_sites(tuning), (77, 128) if tuning else (56, 120)),
        (f"{word} Sentinel-2 tiles", unseen.sentinel_sites(tuning), (50, 100)),
    ):
        sets = [list(lookalikes.tiles(site, side).values()) for site in sites for side in sides]
        yield from disguised(name, SCENES, sign_scene, sets)
        yield from overlaps(name, sites)
    drawn = lookalikes.charts_and_pages(1000, False, seed="unseen" if tuning else "held out")
    yield from on_templates(f"{word} charts and pages", list(drawn))


def on_templates(name: str, images: list[Image.Image]) -> Iterator[Result]:
    signed = list(map(sign_photograph, images))
    yield false_links(name, len(near_pairs(PICTURES, signed)), len(signed))
    saved = [lookalikes.as_jpeg(lookalikes.scaled(image, 0.5), 75) for image in images[:150]]
    joined = joins(PICTURES, signed[:150], list(map(sign_photograph, saved)))
    yield recall(f"{name}, halved, as JPEG at quality 75", joined)


def overlaps(name: str, sites: list[Image.Image]) -> Iterator[Result]:
    for label, across, down, quality, wanted in (
        ("by half", 2, 0, None, 95),
        ("by half, as JPEG at quality 90", 2, 0, 90, None),
        ("by a quarter", 2, 2, None, None),
        ("by a quarter, as JPEG at quality 90", 2, 2, 90, None),
    ):
        joined = []
        for site in sites:
            for side in (66, 130, 250):
                x, y = side // across, down and side // down
                room = range(0, site.width - side - x + 1, 47)
                for left, top in zip(room, reversed(room), strict=True):
                    corners = [(left, top), (left + x, top + y)]
                    pair = [site.crop((a, b, a + side, b + side)) for a, b in corners]
                    pair = [lookalikes.as_jpeg(tile, quality) if quality else tile for tile in pair]
                    joined.append(len(near_pairs(SCENES, list(map(sign_scene, pair)))) == 1)
        yield recall(f"{name} that overlap {label}", joined, wanted)


def song_groups(files: Iterable[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """The group of each file by the exact comparison alone, and with near copies."""
    scores = (read_score(content, Limits()) for content in files)
    sketches, signed = zip(
        *((midi.sketch_of(s), midi.signatures_of(s)) for s in scores), strict=True
    )
    exact = [link[:2] for link in midi.relate(sketches, SIMILARITY)]
    before = np.array(exact, np.int64).reshape(-1, 2)
    after = np.vstack([before, near_pairs(midi.comparisons(SIMILARITY), signed)])
    return components(len(signed), before), components(len(signed), after)


def round_trip(path: Path) -> bytes:
    with warnings.catch_warnings(action="ignore"):
        decode(encode(path)).write(content := io.BytesIO())
    return content.getvalue()


def music(tuning: bool) -> Iterator[Result]:
    paths = lookalikes.songs(tuning)
    for label, disguise, chosen, wanted in (
        ("with joined tracks", lookalikes.with_joined_tracks, paths, 97),
        ("through our tokenizer", round_trip, lookalikes.with_few_pop_songs(paths), 97),
        ("joined, transposed and timed in seconds", lookalikes.replayed, paths, None),
        ("joined and quantised to sixteenths", lookalikes.quantised, paths, None),
    ):
        groups = song_groups([*map(Path.read_bytes, chosen), *map(disguise, chosen)])
        before, after = (own[: len(chosen)] == own[len(chosen) :] for own in groups)
        found = recall(f"MIDI files {label}", after, wanted)
        yield Result(**{**vars(found), "remark": f"{found.remark}; {before.sum():,} exactly"})
    if tuning:
        return
    corpus = sorted(paths + lookalikes.songs(tuning=True))
    before, after = song_groups(map(Path.read_bytes, corpus))
    # Every group that it gains counts as false, and is named so that anyone can listen.
    gained = [g for g in np.unique(after) if len(np.unique(before[after == g])) > 1]
    names = [" + ".join(corpus[n].name for n in np.flatnonzero(after == g)) for g in gained]
    yield Result(
        "MIDI corpus: new groups", "allowed", len(gained), 0, "groups", 1, "; ".join(names)
    )
    files = sorted((REAL_DATA / "midi" / "versions").rglob("*.mid"))
    versions = [n for n, path in enumerate(files) if path.parent.name == "versions"]
    songs = [files.index(files[n].parents[1] / f"{files[n].name[:3]}.mid") for n in versions]
    before, after = (
        own[versions] != own[songs] for own in song_groups(map(Path.read_bytes, files))
    )
    remark = f"{(~after).sum()} of {len(versions)} join; {(~before).sum()} did before"
    peer = "track by track alone"
    yield Result(
        "Versions of songs: missed", peer, after.sum(), before.sum(), "files", None, remark
    )


def text(tuning: bool) -> Iterator[Result]:
    rng, records = random.Random(0), lookalikes.texts(tuning)
    signed = list(map(sign_record, records))
    for share, wanted in ((0.03, 95), (0.1, None)):
        joined = []
        for _ in range(5):
            copies = [sign_record(lookalikes.reworded(turns, share, rng)) for turns in records]
            joined += joins(PICTURES, signed, copies).tolist()
        yield recall(f"Records, {share:.0%} reworded", joined, wanted)
    yield false_links("Records", len(near_pairs(PICTURES, signed)), len(signed))
    if tuning:
        return
    # Without their pictures, which would keep them apart. Some sentences recur, and may join.
    records = list({turns[0]: turns for turns in lookalikes.nlvr_texts()}.values())
    instruction = " ".join(lookalikes.texts(tuning)[0][-1].split()[:120])
    signed = list(map(sign_record, records))
    copies = [sign_record(lookalikes.reworded(turns, 0, rng)) for turns in records]
    yield recall("NLVR's sentences, one word changed", joins(PICTURES, signed, copies))
    for label, opening in (("its own instruction", ""), ("a long instruction", instruction)):
        pairs = near_pairs(PICTURES, [sign_record([opening + q, a]) for q, a in records])
        words = [set(question.lower().replace(".", "").split()) for question, _ in records]
        # Sentences that differ in at most two words are near copies in their own right.
        unlike = sum(len(words[a] ^ words[b]) > 4 for a, b in pairs)
        yield false_links(f"NLVR's sentences after {label}", unlike, len(records))


def recalls(tuning: bool = False) -> Iterator[Result]:
    for part in (pictures, music, text):
        yield from part(tuning)


def run() -> list[Result]:
    return [*recalls(), *unseen_pictures(), *leaks_cost.run()]


if __name__ == "__main__":
    from benchmarks.__main__ import row

    parts = {"recall": recalls, "unseen": unseen_pictures, "cost": leaks_cost.run}
    parts["tuning"] = lambda: chain(recalls(tuning=True), unseen_pictures(tuning=True))
    for name in sys.argv[1:] or ["recall", "unseen", "cost"]:
        for result in parts[name]():
            print(row(result), flush=True)
