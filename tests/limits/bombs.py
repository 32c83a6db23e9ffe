"""What the kinds' cases share: small files that declare, or expand to, a great deal."""

import struct
import zipfile
import zlib
from collections.abc import Callable
from typing import NamedTuple

MB, GB = 2**20, 2**30


class Bomb(NamedTuple):
    setting: str
    write: Callable
    """Adds a sample with "bomb" in its id to a sound source, or spoils the manifest."""
    lowered: int | None = None
    """The limit, where it would take too long to reach the default."""
    lifted: tuple[int, str] | None = None
    """A limit that lets it through, and how the process then ends."""
    stops_the_scan: bool = False


def sparse(path, size, start=b"", end=b""):
    """Appends `start`, a hole of `size` zeros, and `end`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(start)
        file.truncate(file.tell() + size)
        file.write(end)


def deflated_zeros(size):
    packer = zlib.compressobj(wbits=-15)
    block = packer.compress(bytes(MB)) + packer.flush(zlib.Z_FULL_FLUSH)
    return block * (size // MB) + packer.flush()


def zip_of(path, names, packed, size, crc=0, method=zipfile.ZIP_DEFLATED):
    """Each member is the stream `packed`, and declares `size`."""
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, packed)
            member = archive.getinfo(name)
            member.compress_type, member.file_size, member.CRC = method, size, crc


def png(width, height, animated=False):
    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + zlib.crc32(name + body).to_bytes(4)

    chunks = [chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))]
    if animated:  # Its first frame is to be cleared to the background afterwards.
        control = struct.pack(">IIIIIHHBB", 0, width, height, 0, 0, 1, 10, 1, 0)
        chunks += [chunk(b"acTL", struct.pack(">II", 2, 0)), chunk(b"fcTL", control)]
    chunks += [chunk(b"IDAT", zlib.compress(bytes(MB))), chunk(b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def gif(side):
    """Its one frame is to be cleared to the background afterwards."""
    screen = b"GIF89a" + struct.pack("<HHBBB", side, side, 0x80, 0, 0) + bytes(3) + b"\xff" * 3
    frame = b"\x21\xf9\4\x08\0\0\0\0," + struct.pack("<HHHHB", 0, 0, side, side, 0)
    return screen + frame + b"\2\2\x44\1\0;"
