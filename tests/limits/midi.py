"""MIDI sources at and beyond each limit."""

import gzip
import tarfile
import zipfile
import zlib

from tests.limits.bombs import GB, MB, Bomb, deflated_zeros, sparse, zip_of
from tests.limits.capped import OUT_OF_MEMORY
from tests.midi.smf import END, chunk, note, smf, track

PIECE = smf(track(*(note(480 * beat, 480, 60) for beat in range(40))))
COPIES = 20


def write_sound(folder):
    (folder / "sound.mid").write_bytes(PIECE)
    with zipfile.ZipFile(folder / "sound.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for number in range(COPIES):
            archive.writestr(f"{number}.mid", PIECE)
    return {}


def least_limits(folder):
    return {
        "file_bytes": len(PIECE),
        "events": 81,
        "bars": 10,
        "tokens": 206,
        "archive_ratio": -(-COPIES * len(PIECE) // (folder / "sound.zip").stat().st_size),
    }


def piece(make):
    return lambda folder: (folder / "bomb.mid").write_bytes(smf(make()))


def notes(count):
    return chunk(b"\0\x90\x3c\x50\0\x3c\0" + b"\0\x3c\x50\1\x3c\0" * count + b"\0" + END)


def huge_member(folder):
    zip_of(folder / "bomb.zip", ["a.mid"], deflated_zeros(GB), GB)


def many_members(folder):
    names, size = [f"{number}.mid" for number in range(16)], 8 * MB
    zip_of(folder / "bomb.zip", names, deflated_zeros(size), size, zlib.crc32(bytes(size)))


def huge_tar(folder):
    member = tarfile.TarInfo("padding.bin")
    member.size = 4 * GB
    packed = gzip.compress(member.tobuf()) + gzip.compress(bytes(MB)) * (member.size // MB + 1)
    (folder / "bomb.tar.gz").write_bytes(packed)


BOMBS = {
    "a file of 8 GB": Bomb(
        "file_bytes",
        lambda folder: sparse(folder / "bomb.mid", 8 * GB, PIECE),
        lifted=(9 * GB, OUT_OF_MEMORY),
    ),
    "a track that declares 4 GB": Bomb("file_bytes", piece(lambda: chunk(END, 4 * GB - 1))),
    "a zipped file of 1 GB": Bomb("file_bytes", huge_member),
    "12 million events": Bomb("events", piece(lambda: notes(6_000_000))),
    "a gap of 268 million ticks": Bomb("bars", piece(lambda: track(note(2**28 - 1, 1, 60)))),
    "100,000 notes": Bomb("tokens", piece(lambda: notes(100_000)), lowered=1000),
    "a zip that expands 1,000 times": Bomb("archive_ratio", many_members),
    "a tar that expands to 4 GB": Bomb("archive_ratio", huge_tar),
}
