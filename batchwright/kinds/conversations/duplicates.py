"""Finds identical and nearly equal records, and records that share a picture or a prompt."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, repeat

import numpy as np

from batchwright.kinds.conversations.media.visuals import CONTENT_BYTES, Seen
from batchwright.kinds.conversations.records import MEDIA_TAG, Record, with_sources
from batchwright.samples import Link
from batchwright.similarity.arrays import Binaries, binary_parts, ranges
from batchwright.similarity.comparing import Comparison
from batchwright.similarity.pictures import PICTURES
from batchwright.similarity.questions import find_questions
from batchwright.similarity.search import components
from batchwright.similarity.texts import find_texts
from batchwright.similarity.thumbnails import with_content
from batchwright.similarity.words import Text, sign_texts
from batchwright.store.hashing import digest_of
from batchwright.terminal import counted

# Below this, a few questions about one picture are "most of the dataset" by mere chance.
_LEAST_CROWD = 8
_ROUNDS_ONE_BY_ONE = 8
_PROMPT_MARK = b"?"  # It leaves the sketch's length no multiple of a digest's.


def sketch_of(record: Record, contents: Mapping[str, bytes]) -> bytes:
    """A digest of the whole record, one of each picture, and a marked one of any prompt.

    None depends on a file's name. Only records that are judged by their answers have a prompt.
    """
    nameless = with_sources(record, lambda source: contents.get(source, b"").hex())
    sketch = bytes.fromhex(digest_of(nameless)) + b"".join(sorted(set(contents.values())))
    if not (count := record.get("prompt_turns")):
        return sketch
    details = nameless.get("details", [])[:count]
    media = nameless.get("images"), nameless.get("videos")
    prompt = digest_of(nameless["turns"][:count], details if any(details) else [], media)
    return sketch + bytes.fromhex(prompt) + _PROMPT_MARK


def signatures_of(record: Record, seen: Mapping[str, Seen]) -> dict[str, bytes]:
    """`seen` has the record's media, by source."""
    return {name: own[0] for name, own in signatures_of_many([record], [seen]).items()}


def signatures_of_many(
    records: Sequence[Record], seen: Sequence[Mapping[str, Seen]]
) -> dict[str, list[bytes]]:
    """By name, what `signatures_of` gives for each record. Many at once take far less time."""
    texts, pictures = [], []
    for record, media in zip(records, seen, strict=True):
        digest = signature = b""
        if media:
            thumbnails = {one.content: one.signature for one in media.values()}
            digest = bytes.fromhex(digest_of(sorted(one.hex() for one in thumbnails)))
            signature = b"".join(map(with_content, thumbnails.values(), thumbnails))
        texts.append(_text_of(record, digest))
        pictures.append(signature)
    return {"text": sign_texts(texts), "pictures": pictures}


def _text_of(record: Record, media: bytes) -> Text:
    system, turns = "", []
    every_turn = chain(record["turns"], record.get("rejected", ()))
    for (role, text), more in zip(
        every_turn, chain(record.get("details", ()), repeat(None)), strict=False
    ):
        if role == "system":
            system += f"{text}\n"
            continue
        turns.append(MEDIA_TAG.sub(" ", text))
        for name, arguments, _ in more.get("calls", ()) if more else ():
            turns[-1] += f" {name} {arguments}"
    return Text(system, turns, media)


def comparisons() -> list[Comparison]:
    exact = "Records with the same turns and media, a picture in common, or one prompt to judge"
    text = "Records with nearly the same text, apart from system prompts and shared instructions"
    question = "Records that contain the question of a record in validate.against"
    return [
        Comparison("records", exact),
        PICTURES,
        Comparison("text", text, "text", find_texts),
        Comparison("questions", question, "text", find_questions, against_only=True),
    ]


def links(sketches: Sequence[bytes], warn: Callable[[str], None]) -> Iterator[Link]:
    return _links_among(enumerate(sketches), len(sketches), warn)


def links_of_columns(
    columns: Callable[[], Iterable[Binaries]], warn: Callable[[str], None]
) -> Iterator[Link]:
    """As `links`, for sketches in Arrow arrays. It calls `columns` once or twice.

    Only the samples that have the first half of a digest in common are looked at one by one.
    """
    halves, total = bytearray(), 0
    for column in columns():
        total += len(column)
        for content, offsets in binary_parts(column):
            halves += _digest_halves(content, offsets)[0].data
    ordered = np.frombuffer(halves, np.uint64)
    ordered.sort()
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    del ordered, halves

    def related() -> Iterator[tuple[int, bytes]]:
        first = 0
        for content, offsets in chain.from_iterable(map(binary_parts, columns())):
            own, rows = _digest_halves(content, offsets)
            is_repeated = repeated.take(repeated.searchsorted(own), mode="clip") == own
            for row in np.unique(rows[is_repeated]).tolist():
                yield first + row, content[offsets[row] : offsets[row + 1]].tobytes()
            first += len(offsets) - 1

    if len(repeated):
        yield from _links_among(related(), total, warn)


def _digest_halves(content: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first eight bytes of each digest in these sketches, and the sketch that holds it."""
    counts = np.diff(offsets) // CONTENT_BYTES
    rows = np.repeat(np.arange(len(counts)), counts)
    starts = offsets[rows] + CONTENT_BYTES * ranges(np.zeros_like(counts), counts)
    return content[starts[:, None] + np.arange(8)].view(np.uint64)[:, 0], rows


def _links_among(
    sketches: Iterable[tuple[int, bytes]], total: int, warn: Callable[[str], None]
) -> Iterator[Link]:
    """Takes sketches with their places. Those that share no digest may be left out."""
    first_copies: dict[bytes, int] = {}
    first_askers: dict[bytes, int] = {}
    numbers: dict[bytes, int] = {}
    uses = []
    for place, sketch in sketches:
        if (first := first_copies.setdefault(sketch[:CONTENT_BYTES], place)) != place:
            yield Link(first, place, "the same turns and media as", duplicate=True)
        end = len(sketch)
        if end % CONTENT_BYTES:
            end -= CONTENT_BYTES + len(_PROMPT_MARK)
            if (asker := first_askers.setdefault(sketch[end:], place)) not in (place, first):
                yield Link(asker, place, "the same prompt as")
        for start in range(CONTENT_BYTES, end, CONTENT_BYTES):
            picture = sketch[start : start + CONTENT_BYTES]
            uses.append((place, numbers.setdefault(picture, len(numbers))))
    if not uses:
        return
    places, pictures = np.array(uses).T
    firsts = places[np.unique(pictures, return_index=True)[1]][pictures]
    common = _too_common(total, places, pictures, firsts)
    if common.any():
        warn(
            f"{counted(len(np.unique(pictures[common])), 'picture')}, such as a logo or a blank, "
            "would join most records in one split, and so will join none. The commonest is in "
            f"{np.bincount(pictures[common]).max():,} of {total:,} records. If they are "
            "real content, held-out records show it too: set split.group_by, or give the splits."
        )
    kept = ~common & (firsts != places)
    for first, place in zip(firsts[kept].tolist(), places[kept].tolist(), strict=True):
        yield Link(first, place, "the same picture as")


def _too_common(
    total: int, places: np.ndarray, pictures: np.ndarray, firsts: np.ndarray
) -> np.ndarray:
    """Marks the uses of the commonest pictures, until no group holds most of the records."""
    counts = np.bincount(pictures)[pictures]
    rows, places = np.unique(places, return_inverse=True)
    pairs = np.column_stack([rows.searchsorted(firsts), places])
    common, rounds = np.zeros(len(places), np.bool_), 0
    while True:
        groups = components(len(rows), pairs[~common])
        sizes = np.bincount(groups)
        if sizes.max() < _LEAST_CROWD or 2 * sizes.max() <= total:
            return common
        inside = ~common & (groups[places] == sizes.argmax())
        most, rounds = counts[inside].max(), rounds + 1
        common |= inside & (counts >= (most if rounds <= _ROUNDS_ONE_BY_ONE else max(2, most // 2)))
