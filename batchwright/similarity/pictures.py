"""Finds pictures that were resized, recompressed, mirrored, turned by quarters or framed.

Bands over the lowest frequencies propose pairs, and their thumbnails decide. What tells a copy
from another chart on the same template is where they differ. Resizing and compression leave a
little noise wherever there is detail, whereas other content stands out in a few places.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from batchwright.similarity.comparing import Comparison, NearLink, Signed, percent
from batchwright.similarity.search import find_matches, halving_bands
from batchwright.similarity.shading import is_beyond_chance, is_within_noise
from batchwright.similarity.thumbnails import SIDE, THUMBNAIL, has_hues

MOST_MISMATCH, MOST_MISMATCH_IF_TINY = 0.55, 0.42
"""Between the textures of two thumbnails: 0 if they are equal, and 1 if they are unrelated.
Tiny pictures have so few cells that they come closer by chance."""
LEAST_CORRELATION = 0.8
MOST_PEAK = 2.5
"""The difference in any one place, as a multiple of what the noise elsewhere accounts for."""

_BANDS, _WINDOW = 10, 2
_FREQUENCIES = 10
_MOST_FEATURE_DISTANCE = 0.45
_LEAST_LENGTH = 2e8  # Of features. Those of a fainter picture would be mostly noise, if enlarged.
_WAVES = np.rint(
    64 * np.cos(np.pi * np.outer(np.arange(_FREQUENCIES), np.arange(SIDE) + 0.5) / SIDE)
)
_WEIGHTS = np.add.outer(np.arange(_FREQUENCIES), np.arange(_FREQUENCIES))
_UPPER = np.triu(np.ones((_FREQUENCIES, _FREQUENCIES), bool))
_TURNS = ("", "mirrored", "mirrored", "turned", "mirrored", "turned", "turned", "mirrored")


class Difference(NamedTuple):
    mismatch: float
    peak: float
    correlation: float
    turn: int
    is_alike: bool = False
    """In texture, or else in faint shading."""

    @property
    def is_copy(self) -> bool:
        return self.is_alike and self.peak <= MOST_PEAK


def find_pictures(signed: Signed) -> Iterator[NearLink]:
    shelf = _Shelf(signed)
    if len(shelf.users) < 2:
        return
    sides = signed.sides[[users[0] for users in shelf.users]]
    bands = halving_bands(shelf.features, _BANDS)
    shown_leaking: set[int] = set()
    for first, second, closeness in find_matches(
        bands, shelf.verify, sides, _WINDOW, signed.across_only
    ):
        one, other = shelf.thumbnail(first), shelf.thumbnail(second)
        if one["content"] == other["content"]:
            continue
        notes = [
            f"{percent(closeness)} alike",
            _TURNS[shelf.turns[min(first, second), max(first, second)]],
        ]
        reason = f"nearly the same picture ({', '.join(filter(None, notes))}) as"
        # Exact links connect the samples that show one picture, but each of them is a leak.
        all_leak = sides[first] < sides[second] and first not in shown_leaking
        if all_leak:
            shown_leaking.add(first)
        for user in shelf.users[first][: None if all_leak else 1]:
            if user != shelf.users[second][0]:
                yield signed.link(user, shelf.users[second][0], reason, closeness)


PICTURES = Comparison(
    "pictures",
    "Pictures that were resized, recompressed, mirrored, turned by quarters or plainly framed",
    "pictures",
    find_pictures,
)


def difference(one: np.ndarray, other: np.ndarray) -> Difference:
    """Between two thumbnails, in whichever of the eight orientations fits best."""
    ours, theirs = one["grey"].astype(np.float64), other["grey"].astype(np.float64)
    if one["stretched"] or other["stretched"]:
        ours, theirs = ((grey - grey.mean()) * (40 / (grey.std() or 1)) for grey in (ours, theirs))
    centred = ours * ours.size - ours.sum()  # Still integers, so that a tie falls alike anywhere.
    fits = [np.vdot(centred, _turned(theirs, turn)) for turn in range(8)]
    turn = int(np.argmax(fits))
    spreads = [grey.size * np.vdot(grey, grey) - grey.sum() ** 2 for grey in (ours, theirs)]
    if fits[turn] < 0.5 * np.sqrt(abs(spreads[0] * spreads[1])):  # Most candidates end here.
        return Difference(1, np.inf, 0, turn)
    size = np.minimum(one["size"], other["size"][:: -1 if turn & 4 else 1])
    # A small picture holds no detail as fine as the thumbnail's cells.
    cells = [1 if side >= 2 * SIDE else 2 if side >= 0.75 * SIDE else 4 for side in size]
    both = _pooled(ours, theirs := _turned(theirs, turn), cells)
    mismatch, sides = _mismatch(both), sorted(int(own["size"].min()) for own in (one, other))
    most = MOST_MISMATCH_IF_TINY if min(cells) == 4 else MOST_MISMATCH
    is_close = is_within_noise(ours, theirs, sides[0])
    fits_in_texture = one["textured"] and other["textured"] and mismatch <= most
    if not (is_close or fits_in_texture):  # As with chips that lie a few pixels apart.
        return Difference(mismatch, np.inf, 0, turn)
    by_hues = fits_in_texture and has_hues(one["colour"]) and has_hues(other["colour"])
    if not (by_hues or is_beyond_chance(ours, theirs, sides[1])):
        return Difference(mismatch, np.inf, 0, turn)
    gaps, relief = _gaps(both)
    # The outermost cells hold whatever rounding and the trimming of a border left over.
    peak = (gaps / _tolerance(gaps, relief, size.min()))[1:-1, 1:-1].max()
    colours = [thumbnail["colour"].astype(np.float64) for thumbnail in (one, other)]
    if all(np.abs(colour - 128).max() > 3 for colour in colours):
        gaps, relief = _gaps(_pooled(colours[0], _turned(colours[1], turn), cells))
        peak = max(peak, (gaps / (10 + 0.5 * relief)).max())
    a, b = both.reshape(2, -1) - both.mean(axis=(1, 2))[:, None]
    correlation = (np.sum(a * b) + 1) / (np.sqrt(np.sum(a * a) * np.sum(b * b)) + 1)
    is_alike = is_close or bool(correlation >= LEAST_CORRELATION)
    return Difference(mismatch, float(peak), float(correlation), turn, is_alike)


class _Shelf:
    """The distinct thumbnails of each side. Only their features are kept in memory."""

    def __init__(self, signed: Signed) -> None:
        self._signed = signed
        self._refused: set[tuple[int, int]] = set()
        self._offsets: list[int] = []
        self.users: list[list[int]] = []
        self.turns: dict[tuple[int, int], int] = {}
        numbers: dict[tuple[bytes, int, int], int] = {}
        features = bytearray()
        for item, signature in enumerate(signed):
            seen: dict[bytes, int] = {}
            for at in range(0, len(signature), THUMBNAIL.itemsize):
                content = signature[at : at + 16]
                seen[content] = seen.get(content, 0) + 1
                key = (content, seen[content], int(signed.sides[item]))
                if (number := numbers.setdefault(key, len(numbers))) == len(self.users):
                    self.users.append([])
                    self._offsets.append(signed.span(item)[0] + at)
                    features += _features(np.frombuffer(signature, THUMBNAIL, 1, at)[0]["grey"])
                self.users[number].append(item)
        self.features = np.frombuffer(features, np.int16).reshape(-1, _FREQUENCIES**2)
        self._owners = np.array([users[0] if len(users) == 1 else -1 for users in self.users])

    def thumbnail(self, number: int) -> np.ndarray:
        content = self._signed.column.read(self._offsets[number], THUMBNAIL.itemsize)
        return np.frombuffer(content, THUMBNAIL)[0]

    def verify(self, pairs: np.ndarray) -> np.ndarray:
        apart = (self.features[pairs[:, 0]] - self.features[pairs[:, 1]]).astype(np.int32)
        near = np.square(apart).sum(axis=1) <= (1000 * _MOST_FEATURE_DISTANCE) ** 2
        owners = self._owners[pairs]
        near &= (owners[:, 0] != owners[:, 1]) | (owners[:, 0] < 0)
        closeness = np.full(len(pairs), np.nan)
        for at in np.flatnonzero(near):
            first, second = sorted(pairs[at].tolist())
            if (first, second) in self._refused:
                continue
            one, other = self.thumbnail(first), self.thumbnail(second)
            if not _is_moved_drawing(one, other) and (found := difference(one, other)).is_copy:
                closeness[at] = int(1000 * found.correlation + 1e-6) / 1000
                self.turns[first, second] = found.turn
            else:
                self._refused.add((first, second))
        return closeness


def _is_moved_drawing(one: np.ndarray, other: np.ndarray) -> bool:
    """On canvases of one size, a drawing that fits only once both are trimmed lies elsewhere."""
    trimmed = all((thumbnail["size"] != thumbnail["whole"]).any() for thumbnail in (one, other))
    return trimmed and bool((one["whole"] == other["whole"]).all())


def _features(grey: np.ndarray) -> bytes:
    """The strengths of the lowest frequencies, arranged so that no turn or mirror changes them."""
    strengths = np.abs(_WAVES @ grey @ _WAVES.T) * _WEIGHTS
    features = np.where(_UPPER, strengths + strengths.T, np.abs(strengths - strengths.T))
    length = max(np.sqrt(np.square(features).sum()), _LEAST_LENGTH)
    return np.rint(features * (1000 / length)).astype(np.int16).tobytes()


def _turned(planes: np.ndarray, turn: int) -> np.ndarray:
    planes = planes[..., :: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]
    return planes.swapaxes(-1, -2) if turn & 4 else planes


def _tolerance(gaps: np.ndarray, relief: np.ndarray, shortest_side: int) -> np.ndarray:
    """How far noise may part two copies in each cell, to judge by the cells with most detail."""
    detailed = relief >= relief.mean()
    usual = np.median(gaps[detailed] / (relief[detailed] + 1))
    # Forms from one template are equal bit for bit outside their fields, so little is excused.
    noisy = np.clip(2 * np.mean(gaps[detailed] > 0), 0.25, 1)
    return noisy * (3 + 300 / shortest_side + (0.03 + 8 * usual) * relief)


def _pooled(ours: np.ndarray, theirs: np.ndarray, cells: list[int]) -> np.ndarray:
    """Both, as the means of cells whose sides are 1, 2 or 4."""
    both = np.stack([ours, theirs])
    for _ in range(cells[0] // 2):
        both = (both[..., ::2, :] + both[..., 1::2, :]) / 2
    for _ in range(cells[1] // 2):
        both = (both[..., ::2] + both[..., 1::2]) / 2
    return both


def _mismatch(both: np.ndarray) -> float:
    """Of how the levels bend along both axes at once, which lines of print alone do not."""
    across = both[:, :, 2:] - both[:, :, :-2]
    bends = across[:, 2:] - across[:, :-2]
    # Bends of a level or two are rounding, and a few strong ones should not decide alone.
    bends = bends / np.sqrt(np.abs(bends) + 8)
    return float(np.sqrt(np.square(bends[0] - bends[1]).sum() / (np.square(bends) + 0.2).sum()))


def _gaps(both: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In each cell, how far they differ, and the range of levels around it."""
    extremes = np.stack([both, -both])
    for _ in range(2):
        before = extremes.swapaxes(-1, -2)
        extremes = before.copy()
        np.maximum(extremes[..., 1:, :], before[..., :-1, :], out=extremes[..., 1:, :])
        np.maximum(extremes[..., :-1, :], before[..., 1:, :], out=extremes[..., :-1, :])
    # The lesser relief of the two, so that a mark which only one has does not excuse itself.
    return np.abs(both[0] - both[1]), extremes.sum(axis=0).min(axis=0)
