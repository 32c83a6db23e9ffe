import os
import shutil
from pathlib import Path

import pytest

from batchwright.errors import SourceError, UsageError
from batchwright.registry import SHIPPED
from batchwright.sources.folders import walk
from batchwright.sources.matching import IdMatcher
from batchwright.sources.source import count_by_type, open_source
from batchwright.sources.tables import read_side_table
from batchwright.testing import build
from batchwright.workspace.scaffold import demo_entry
from tests.support.texts import write_texts

FILES = {"a/b.txt": b"B", "c.bin": b"\0" * 10, "__MACOSX/._c.bin": b""}


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_a_folder_and_its_archives_read_alike(tmp_path, packing):
    def opened():
        packed = packing and shutil.make_archive(tmp_path / "x", packing, folder)
        return open_source(tmp_path / (packed or folder))

    folder = write_texts(tmp_path / "raw", FILES)
    source = opened()
    assert list(source.names()) == ["a/b.txt", "c.bin"]
    for name in source.names():
        with source.open(name) as file:
            assert file.read() == FILES[name]
    with pytest.raises(FileNotFoundError):
        source.open("d")
    before = source.signature("a/b.txt")
    write_texts(folder, {"a/b.txt": "Longer"})
    assert source.signature("d") is None and None is not before != opened().signature("a/b.txt")


def test_an_archive_that_expands_too_far_is_refused_from_its_headers(tmp_path):
    write_texts(tmp_path / "raw", {"zeros": bytes(65 << 20)})
    packed = shutil.make_archive(tmp_path / "x", "zip", tmp_path / "raw")
    with pytest.raises(SourceError, match="Unpack it"):
        open_source(tmp_path / packed).names()


@pytest.mark.parametrize("name", ["nas", "v1.2", ".part"])
def test_a_link_to_a_drive_that_is_gone_stops_the_scan(tmp_path, name):
    source, drive = write_texts(tmp_path / "raw", 1), write_texts(tmp_path / "drive", 2)
    (source / name).symlink_to(drive)
    assert len(list(walk(source))) == 3
    drive.rename(tmp_path / "unmounted")
    with pytest.raises(SourceError, match=f"{name}, a link to {drive}.*remove it"):
        list(walk(source))
    (source / name).unlink()
    assert list(walk(source)) == ["000.txt"]


@pytest.mark.parametrize("kind", SHIPPED)
def test_no_kind_builds_without_a_drive_that_is_gone(tmp_path, kind):
    entry = demo_entry(kind, tmp_path, Path("raw"))
    (tmp_path / "raw" / "nas").symlink_to(tmp_path / "unmounted")
    with pytest.raises(SourceError, match="nas, a link to"):
        build(tmp_path, "d", through="manifest", **entry | {"source": "raw"})


def test_a_dead_link_to_a_file_is_listed_and_harmless_ones_are_not(tmp_path):
    for name, target in {"a.mid": "gone", ".#notes": "me@host", "loop": "loop"}.items():
        (tmp_path / name).symlink_to(target)
    os.mkfifo(tmp_path / "pipe")
    assert list(walk(tmp_path)) == ["a.mid"]


def test_a_dead_link_that_may_be_a_folder_is_mentioned(tmp_path, capfd):
    (tmp_path / "LEVIR.CD").symlink_to("unmounted")
    assert list(walk(tmp_path)) == ["LEVIR.CD"]
    assert "LEVIR.CD" in capfd.readouterr().err


def test_a_name_matches_one_sample_or_none():
    matcher = IdMatcher(["x/a.mid", "y/a.mid", "y/b.mid", "y/b"])
    names = ["x\\a.mid", "./y/a", "a.mid", "b.mid", "y/b", "", None]
    assert matcher.places(names) == [0, 1, None, 2, 3, None, None]
    assert matcher.places(["a.mid", "../x/a.mid"], folder="y") == [1, 0]
    assert matcher.places(["/data/x/a.mid", "/data/y/b.mid", "/old/y/a.mid"]) == [0, 2, None]


def test_a_repeated_name_means_the_samples_that_it_describes_best():
    matcher = IdMatcher(["a/train/1", "a/test/1", "b/test/1", "a/test/2"])
    assert matcher.namesakes("1") == [0, 1, 2] and matcher.namesakes("3") == []
    assert matcher.namesakes("test\\1", "a/") == [1]
    assert matcher.namesakes("1", "", lambda place: None if place == 2 else (place == 1,)) == [1]


def test_files_are_counted_by_type():
    names = ["a.json", "b/c.JSON", "d.xml", "README"]
    assert count_by_type(names) == "2 .json files, 1 .xml file and 1 extensionless file"
    assert count_by_type([]) == ""


@pytest.mark.parametrize("depth", [101, 5000])
def test_a_table_that_nests_too_deep_gets_a_message(depth):
    content = b'{"id": "a", "x": %b}' % (b"[" * depth + b"]" * depth)
    with pytest.raises(UsageError, match="nests more than 100 levels"):
        read_side_table(content, "m.json", "id")
