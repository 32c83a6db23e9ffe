"""Finds tiles that were cut from one picture and overlap, where no georeference says so.

A tile's anchors are its strongest spots, each with a key for the pattern around it. Tiles whose
equal keys agree on one shift are candidates, and their thumbnails at that shift decide.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from batchwright.similarity.arrays import scrambled
from batchwright.similarity.comparing import Comparison, NearLink, Signed, percent
from batchwright.similarity.search import SearchBand, adjacent_pairs, verified

LEAST_OVERLAP = 0.24
"""Of the smaller tile."""
LEAST_CORRELATION = 0.6
"""Between the detail of the two thumbnails, where they overlap."""

_SIDE, _BLOCKS, _WINDOW = 64, 12, 2
_LEAST_VOTES, _LEAST_TEXTURE = 2, 0.1
_LEAST_SIDE, _LEAST_COARSE_SIDE = 24, 128
_ANCHOR = np.dtype([("key", "<u4"), ("y", "<i2"), ("x", "<i2")])
_FRAME = np.dtype(
    [("size", "<i4", 2), ("anchors", _ANCHOR, _BLOCKS**2), ("grey", "u1", (_SIDE, _SIDE))]
)
# The 5 x 5 samples around an anchor, and the 32 pairs of them whose order makes its key. The
# samples of a pair are equally far from the middle, since the spot itself would decide otherwise.
_ROWS, _COLUMNS = np.mgrid[-2:3, -2:3].reshape(2, -1)
_COMPARED = np.array(
    [
        *((n, 24 - n) for n in range(12)),
        *((n, 5 * (n % 5) + 4 - n // 5) for n in range(25) if n not in (7, 11, 12, 13, 17)),
    ]
).T


def sign_tile(grey: np.ndarray, thumbnail: np.ndarray) -> bytes:
    """Takes one frame's 8-bit levels, and its thumbnail. A tile's frames are simply joined."""
    if min(grey.shape) < _LEAST_SIDE:
        return b""
    step = 2 if min(grey.shape) < _LEAST_COARSE_SIDE else 4
    blurred = _blurred(grey, step)
    ys, xs = _strongest_spots(blurred, 2 * step)
    width = blurred.shape[1]
    around = blurred.take((ys * width + xs)[:, None] + step * (_ROWS * width + _COLUMNS))
    bits = around[:, _COMPARED[0]] > around[:, _COMPARED[1]]
    frame = np.zeros((), _FRAME)
    frame["size"], frame["grey"] = grey.shape, thumbnail
    anchors = frame["anchors"][: len(ys)]
    anchors["key"] = np.ascontiguousarray(np.packbits(bits, axis=1)).view("<u4")[:, 0]
    anchors["y"], anchors["x"] = ys, xs
    return frame.tobytes()


def find_overlaps(signed: Signed) -> Iterator[NearLink]:
    pairs, shifts = _candidates(signed)
    codes = pairs @ [len(signed), 1]
    by_code = codes.argsort()

    def verify(some: np.ndarray) -> np.ndarray:
        shares = []
        for at in by_code[codes.searchsorted(np.sort(some) @ [len(signed), 1], sorter=by_code)]:
            ours, theirs = (np.frombuffer(signed[item], _FRAME) for item in pairs[at])
            shares.append(_shared_part(ours, theirs, shifts[at]))
        return np.array(shares)

    # In rounds, so that most pairs of a crowded site are connected before their turn comes.
    # A crowd has more pairs a tile, so it is the tiles that set the size of a round.
    rounds = np.array_split(pairs, len(pairs) // max(16, len(signed) // 32) + 1)
    for first, second, share in verified(rounds, verify, signed.sides):
        reason = f"about {percent(share + 0.005)} of its pixels in common with"
        yield signed.link(first, second, reason, share, duplicate=False)


TILES = Comparison(
    "tiles",
    "Tiles without a georeference that overlap by a quarter or more, at the same scale",
    "tiles",
    find_overlaps,
)


def _blurred(grey: np.ndarray, step: int) -> np.ndarray:
    """Sums of shifted copies, which shift exactly as the picture does. They lose a margin."""
    levels = grey.astype(np.uint16)
    for distance in (1, 1, 2) if step == 4 else (1, 1):
        levels = levels[distance:] + levels[:-distance]
        levels = levels[:, distance:] + levels[:, :-distance]
    return (levels >> 2).view(np.int16)


def _strongest_spots(blurred: np.ndarray, margin: int) -> tuple[np.ndarray, np.ndarray]:
    """The place in each block that differs most from its surroundings."""
    half, (height, width) = margin // 2, np.array(blurred.shape) - 2 * margin
    down, across = max(3, -(-height // _BLOCKS)), max(3, -(-width // _BLOCKS))
    rows, columns = -(-height // down), -(-width // across)

    def shifted(y: int, x: int) -> np.ndarray:
        return blurred[margin + y : margin + y + height, margin + x : margin + x + width]

    spots = 4 * shifted(0, 0)
    for y, x in ((-half, 0), (half, 0), (0, -half), (0, half)):
        spots -= shifted(y, x)
    strengths = np.zeros((rows * down, columns * across), np.int16)
    np.abs(spots, out=strengths[:height, :width])
    grid = strengths.reshape(rows, down, columns, across).swapaxes(1, 2)
    blocks = grid.reshape(rows * columns, -1)
    best, numbers = blocks.argmax(axis=1), np.arange(rows * columns)
    numbers = numbers[blocks[numbers, best] >= 4 * margin]  # A level or so: flat ground has none.
    ys = numbers // columns * down + best[numbers] // across
    xs = numbers % columns * across + best[numbers] % across
    return ys + margin, xs + margin


def _candidates(signed: Signed) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of tiles, with the most votes first, and the shift that their anchors agree on."""
    content, counts = bytearray(), []
    for signature in signed:
        own = np.frombuffer(signature, _FRAME)["anchors"]
        own = own[own["key"] != 0]
        content += own.tobytes()
        counts.append(len(own))
    anchors = np.frombuffer(content, _ANCHOR)
    owners = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    sides = signed.sides.astype(np.int8)[owners] if len(np.unique(signed.sides)) > 1 else None
    votes, parts = [np.empty((0, 2), np.int64)], anchors["key"].astype(np.uint8) % 16
    for part in range(16):  # Of the keys, so that sorting them takes little memory.
        chosen = np.flatnonzero(parts == part)
        keyed = np.sort(anchors["key"][chosen].astype(np.int64) << 32 | chosen)
        band = SearchBand(keyed & 2**32 - 1, keyed >> 32)
        found = [np.empty((0, 2), int), *adjacent_pairs(band, _WINDOW, sides, signed.across_only)]
        ends = np.concatenate(found).T
        codes = np.sort(np.minimum(*ends) << 32 | np.maximum(*ends))
        codes = codes[np.diff(codes, prepend=-1) > 0]
        first, second = codes >> 32, codes & 2**32 - 1
        pair = owners[first].astype(np.int64) << 32 | owners[second]
        dy, dx = (anchors[axis][first].astype(np.int64) - anchors[axis][second] for axis in "yx")
        shift = (dy + 2**15) << 16 | (dx + 2**15)
        votes.append(np.column_stack([pair, shift])[owners[first] != owners[second]])
    pair, shift = np.concatenate(votes).T
    # One hash of both is sorted several times as fast as the two are.
    hashes = scrambled(pair.astype(np.uint64)) ^ shift.astype(np.uint64)
    order = hashes.argsort()
    starts = np.flatnonzero(np.diff(hashes[order], prepend=~hashes[order[:1]]))
    tally = np.diff(starts, append=len(pair))
    starts, tally = order[starts[tally >= _LEAST_VOTES]], tally[tally >= _LEAST_VOTES]
    starts = starts[np.argsort(-tally, kind="stable")]
    best = starts[np.sort(np.unique(pair[starts], return_index=True)[1])]
    pairs, shifts = np.divmod(pair[best], 2**32), np.divmod(shift[best], 2**16)
    return np.column_stack(pairs), np.column_stack(shifts) - 2**15


def _shared_part(ours: np.ndarray, theirs: np.ndarray, shift: np.ndarray) -> float:
    """The share of the smaller tile that they have in common, or NaN. `shift` is their corner."""
    sizes = ours["size"][0], theirs["size"][0]
    start, end = np.maximum(shift, 0), np.minimum(sizes[0], shift + sizes[1])
    share = (end - start).clip(0).prod() / min(size.prod() for size in sizes)
    if share < LEAST_OVERLAP or (not shift.any() and (sizes[0] == sizes[1]).all()):
        return np.nan  # Whole copies are left to the stricter comparison of pictures.
    cell = np.maximum(np.maximum(*sizes) / _SIDE, 1.5)
    points = [np.arange(start[n] + cell[n], end[n] - cell[n], cell[n]) for n in (0, 1)]
    if min(map(len, points)) < 6:
        return np.nan
    one = _detail(ours["grey"], points, sizes[0], cell)
    other = _detail(theirs["grey"], [points[n] - shift[n] for n in (0, 1)], sizes[1], cell)
    return round(float(share), 3) if (one @ other.T).max() >= LEAST_CORRELATION else np.nan


def _detail(
    thumbnails: np.ndarray, points: Sequence[np.ndarray], size: np.ndarray, cell: np.ndarray
) -> np.ndarray:
    """A vector for each frame, of how its levels bend at the points.

    The edge of a scene's data looks the same all along it, so black and white areas are left out.
    """
    weights = []
    for at, side, reach in zip(points, size, cell, strict=True):
        middles = (np.arange(_SIDE) + 0.5) * (side / _SIDE)
        near = np.exp(-np.square((at[:, None] - middles) / reach).clip(max=20))
        near /= near.sum(axis=1, keepdims=True)
        weights.append(near[2:] - near[:-2])
    detail = (weights[0] @ thumbnails @ weights[1].T).reshape(len(thumbnails), -1)
    if (blank := (thumbnails == 0) | (thumbnails == 255)).any():
        detail[(np.abs(weights[0]) @ blank @ np.abs(weights[1]).T).reshape(detail.shape) > 0.05] = 0
    # Strong bends count little more than weak ones, and a nearly flat overlap proves nothing.
    detail /= np.abs(detail) + 1
    least = np.sqrt(_LEAST_TEXTURE * detail.shape[1])
    return detail / np.maximum(np.linalg.norm(detail, axis=1, keepdims=True), least)
