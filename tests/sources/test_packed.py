import bz2
import gzip
import io
import json
import lzma
import shutil
import tarfile
import zipfile

import numpy as np
import pandas as pd
import pytest
import rasterio
from PIL import Image

from batchwright.context import Context
from batchwright.errors import SourceError
from batchwright.kinds.change.reading.files import Files
from batchwright.kinds.change.reading.rasters import gdal
from batchwright.kinds.change.scenes.scene import Window
from batchwright.kinds.change.settings import ChangeLimits
from batchwright.kinds.conversations.kind import KIND
from batchwright.kinds.conversations.manifests.packed import root_of
from batchwright.kinds.conversations.scan import ManifestScan
from batchwright.kinds.conversations.settings import ConversationSettings
from batchwright.kinds.midi.scan import list_samples
from batchwright.kinds.midi.scores.score import Limits
from batchwright.settings import parse
from batchwright.sources.compression import zstd
from batchwright.sources.paths import given_path, path_at, signature
from batchwright.store.file_index import hash_file
from batchwright.testing import build, configure
from batchwright.workspace import Workspace
from batchwright.workspace.adding import new_entry
from tests.formats.stored import content_hashes

PACKERS = {"gz": gzip.compress, "zst": zstd.compress, "bz2": bz2.compress, "xz": lzma.compress}


def chat(number, **more):
    tags = "<image>" * bool(more.get("image"))
    turns = [{"from": "human", "value": f"{tags}Q{number}"}, {"from": "gpt", "value": f"A{number}"}]
    return {"id": f"r{number}", "conversations": turns, **more}


def lines(*numbers, **more):
    return "".join(json.dumps(chat(number, **more)) + "\n" for number in numbers).encode()


def picture(shade):
    Image.new("L", (32, 32), shade).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def pack(path, members):
    """In the order given, as the name's extension says."""
    path.parent.mkdir(parents=True, exist_ok=True)
    members = {n: c if type(c) is bytes else json.dumps(c).encode() for n, c in members.items()}
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    path.write_bytes(PACKERS.get(path.suffix[1:], bytes)(packed.getvalue()))
    return path


def listed(source, **settings):
    chosen = parse(ConversationSettings, {"kind": "conversations", "source": "s", **settings})
    root = root_of(source, given_path(chosen.media_root) if chosen.media_root else None)
    scan = ManifestScan(source, root, chosen)
    return list(scan.samples()), " ".join(scan.warnings)


@pytest.mark.parametrize("ending", ["zip", "tar", "tar.zst"])
def test_members_are_read_in_any_order(tmp_path, ending):
    noise = np.random.default_rng(0).bytes(10 << 20)
    members = {"z/große.bin": noise, "a.txt": b"A", "empty": b""}
    archive = pack(tmp_path / f"x.{ending}", members)
    assert path_at(f"{archive}/a.txt").read_bytes() == b"A"
    with path_at(f"{archive}/z/../z/große.bin").open("rb") as file:
        for start in (9_000_000, 5, 3 << 20):
            assert file.seek(start) == start and file.read(2 << 20) == noise[start:][: 2 << 20]
    assert signature(f"{archive}/empty")[0] == 0 and signature(f"{archive}/none") is None
    assert signature(f"{archive}/../{archive.name}") == signature(str(archive))
    before = signature(f"{archive}/a.txt")
    pack(archive, {"a.txt": b"B"})
    assert signature(f"{archive}/a.txt") != before
    assert path_at(f"{archive}/a.txt").read_bytes() == b"B"


def test_a_damaged_member_is_an_unreadable_file(tmp_path):
    with zipfile.ZipFile(archive := tmp_path / "x.zip", "w") as packed:
        packed.writestr("bad", "sound bytes")
        packed.writestr("good", "fine")
    archive.write_bytes(archive.read_bytes().replace(b"sound", b"wrong"))
    assert hash_file(f"{archive}/bad", "sha256") == "" != hash_file(f"{archive}/good", "sha256")
    with pytest.raises(OSError, match="CRC"):
        path_at(f"{archive}/bad").read_bytes()


@pytest.mark.parametrize("name", ["../up.txt", "a"])
def test_an_archive_with_a_name_that_no_folder_could_hold_is_refused(tmp_path, name):
    with pytest.raises(SourceError, match="Pack it again"):
        signature(f"{pack(tmp_path / 'x.tar', {'a/b': b'1', name: b'2'})}/a/b")


@pytest.mark.parametrize("ending", PACKERS)
def test_a_compressed_manifest_is_read_whole_or_refused(tmp_path, ending):
    # Several streams in one file, as pigz and cat write them.
    content = b"".join(PACKERS[ending](lines(*range(n, n + 50))) for n in (0, 50))
    (source := tmp_path / f"m.jsonl.{ending}").write_bytes(content)
    assert [sample.id for sample in listed(source)[0]] == [f"r{n}" for n in range(100)]
    assert KIND.detect(source, {}).summary.startswith("100 records")
    source.write_bytes(content[:-20])
    with pytest.raises(SourceError, match="compress it again"):
        listed(source)


def test_a_manifest_that_expands_too_far_is_refused(tmp_path):
    content = zstd.compress(lines(1) + b" " * 2**20 + b"\n") * 4000
    (source := tmp_path / "m.jsonl.zst").write_bytes(content)
    with pytest.raises(SourceError, match="Unpack it if you trust it"):
        listed(source)


def test_the_limits_of_an_archive_and_of_what_it_holds_do_not_multiply(tmp_path):
    content = gzip.compress(lines(1) + b" " * 2**20 + b"\n", 1) * 80
    content += gzip.compress(b" " * 2**18, 0)  # By its own size, it would be within the limit.
    assert len(content) * 200 > 81 << 20
    source = pack(tmp_path / "m.zip", {"m.jsonl.gz": content})
    with pytest.raises(SourceError, match="Unpack it if you trust it"):
        listed(source)


@pytest.mark.parametrize("name", ["m.parquet.gz", "m.csv.gz", "m.zip", "m.tar.gz"])
def test_tables_are_read_packed(tmp_path, name):
    table = pd.DataFrame({"id": ["a", "b"], "instruction": "Q", "output": ["1", "2"]})
    content = table.to_csv(index=False).encode() if "csv" in name else table.to_parquet()
    (source := tmp_path / name).write_bytes(gzip.compress(content))
    if name in ("m.zip", "m.tar.gz"):
        pack(source, {"data/train.parquet": content})
    assert [sample.spec["turns"][1][1] for sample in listed(source)[0]] == ["1", "2"]


def test_packed_manifests_join_plain_ones_only_if_asked_and_never_twice(tmp_path):
    (tmp_path / "train.jsonl.gz").write_bytes(gzip.compress(lines(1)))
    pack(tmp_path / "more.zip", {"test.jsonl": lines(2)})
    assert [(s.id, s.split) for s in listed(tmp_path)[0]] == [("r2", "test"), ("r1", "train")]
    (tmp_path / "train.jsonl").write_bytes(lines(1))
    samples, said = listed(tmp_path)
    assert len(samples) == 1 and "2 compressed files" in said and "read_packed" in said
    samples, said = listed(tmp_path, read_packed=True)
    assert [s.id for s in samples] == ["r2", "r1"] and "train.jsonl.gz, since" in said


def test_media_are_found_inside_the_archives_beside_them(tmp_path):
    pack(tmp_path / "coco/train2017.zip", {"train2017/1.png": picture(1)})
    pack(tmp_path / "gqa.tar", {"2.png": picture(2)})
    paths = ["coco/train2017/1.png", "gqa/2.png", "gqa.tar/2.png"]
    (source := tmp_path / "m.json").write_text(json.dumps([chat(p, image=p) for p in paths]))
    samples, _ = listed(source)
    assert "set read_packed to true" in samples[0].findings[0].message and samples[2].spec
    assert KIND.detect(source, {}).settings["read_packed"] is True
    assert [s.files for s in listed(source, read_packed=True)[0]] == [
        *(["coco/train2017.zip/train2017/1.png"], ["gqa.tar/2.png"], ["gqa.tar/2.png"])
    ]
    pack(tmp_path / "other.zip", {"gqa/2.png": picture(3)})
    assert "could mean" in listed(source, read_packed=True)[0][1].findings[0].message
    source.write_bytes(lines(1, image="2.png"))
    assert listed(source, media_root=str(tmp_path / "gqa.tar"))[0][0].files == ["2.png"]


def test_a_webdataset_record_gets_its_own_files_or_is_rejected(tmp_path):
    asks = {"instruction": "<image>Q", "output": "A"}
    two = {"instruction": "<image><image>Q", "output": "A"}
    part = [{"type": "image", "image": "3.png"}, {"type": "text", "text": "Q"}]
    parts = [{"role": "user", "content": part}, {"role": "assistant", "content": "A"}]
    members = {
        **{"0.png": picture(0), "0.json": asks, "0.cls": b"7\n"},
        **{"1.json": asks | {"image": "coco/99.png"}, "1.png": picture(1)},
        **{
            "2.a.png": picture(2),
            "2.b.png": picture(3),
            "2.json": two | {"images": ["b.png", "2.a.png"]},
        },
        **{"3.json": {"messages": parts}, "3.png": picture(4)},
        **{"4.json": asks | {"images": ["a.png"]}, "4.a.png": picture(5), "4.b.png": picture(6)},
        **{"5.json": b"{", "6.json": {"instruction": "Q", "output": "A"}, "6.wav": b"RIFF"},
        **{"7.json": {"instruction": "Q", "output": "A"}, "7.npy": b"x"},
    }
    pack(tmp_path / "train-0.tar", members)
    samples, _ = listed(tmp_path)
    assert [[file[len("train-0.tar/") :] for file in s.files] for s in samples[:4]] == [
        *(["0.png"], ["1.png"], ["2.b.png", "2.a.png"], ["3.png"])
    ]
    assert (samples[0].id, samples[0].split, samples[0].columns) == ("0", "train", {"cls": "7"})
    assert [[finding.code for finding in s.findings] for s in samples] == [
        *([], [], [], [], ["bad_record"], ["bad_record"], ["unsupported_audio"], ["unread_key"])
    ]
    pack(tmp_path / "train-0.tar", {"0.json": asks, "1.json": asks, "0.png": picture(0)})
    with pytest.raises(SourceError, match="--sort=name"):
        listed(tmp_path)


def test_webdataset_shards_build_as_a_manifest_does(local, tmp_path):
    rows = [chat(number, image=f"{number}.png") for number in range(8)]
    members = [{f"{n}.json": rows[n], f"{n}.png": picture(30 * n)} for n in range(8)]
    for number, ending in enumerate(("tar", "tar.gz")):
        own = {name: content for one in members[4 * number :][:4] for name, content in one.items()}
        pack(tmp_path / f"shards/part-{number}.{ending}", own)
    for number in range(8):
        (tmp_path / f"{number}.png").write_bytes(picture(30 * number))
    (tmp_path / "m.json").write_text(json.dumps(rows))
    entry = local[1]["conversations"]
    entry = entry | {"tokenizer": str(local[0] / entry["tokenizer"])}
    for name, source in (("plain", "m.json"), ("packed", "shards")):
        build(tmp_path, name, "weights", **entry | {"source": source})
    assert content_hashes(tmp_path, "packed") == content_hashes(tmp_path, "plain")
    added, found = new_entry(Workspace(tmp_path), "new", tmp_path / "shards", None, {})
    assert added["kind"] == "conversations" and "8 records" in found.summary
    context = Context.load(Workspace(tmp_path), "packed")
    blocks = KIND.show_source(next(context.samples()), [], context)
    assert {"Picture", "Excerpt"} == {type(block).__name__ for block in blocks}
    (tmp_path / "out").mkdir()
    KIND.export(context, "train", tmp_path / "out", None)
    exported, _ = listed(tmp_path / "out")
    assert exported and all(sample.files and not sample.findings for sample in exported)


def test_scenes_are_found_in_a_folder_of_archives(tmp_path):
    for split in ("train", "test"):
        roles = ("before", "after", "label")
        members = {f"{n}.{role}.png": picture(255 * n) for n in range(2) for role in roles}
        pack(tmp_path / f"shards/{split}-0.tar", members)
        members = {f"{role}/{n}.png": picture(0) for n in range(2) for role in ("A", "B", "label")}
        pack(tmp_path / f"zips/{split}.zip", members)
    configure(tmp_path, "other", kind="change", source=".")
    for folder in ("shards", "zips"):
        entry, found = new_entry(Workspace(tmp_path), "new", tmp_path / folder, None, {})
        assert entry["kind"] == "change" and found.summary.startswith("4 pairs")
        assert found.splits == {"train", "test"} and "without labels" not in found.summary


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize(("driver", "side"), [("GTiff", 64), ("GTiff", 3000), ("ENVI", 64)])
def test_a_packed_raster_keeps_what_its_sidecars_say(tmp_path, driver, side):
    name, pixels = "a.tif" if driver == "GTiff" else "a.img", np.eye(side, dtype=np.uint8)[None]
    (folder := tmp_path / "s").mkdir()
    with rasterio.open(folder / name, "w", driver, side, side, 1, dtype="uint8") as file:
        file.write(pixels)
    (folder / "a.tfw").write_text("10\n0\n0\n-10\n5\n95\n")
    shutil.make_archive(folder, "tar", folder)
    with gdal():
        plain = Files(folder, ChangeLimits())[name]
        packed = Files(tmp_path, ChangeLimits())[f"s.tar/{name}"]
        assert packed.file.transform == plain.file.transform
        assert driver == "ENVI" or packed.file.transform.a == 10
        assert (packed.read([1], Window(0, 0, side, side)) == pixels).all()


def test_a_zstd_archive_joins_plain_midi_files_only_if_asked(local, tmp_path):
    song = next((local[0] / "raw/midi").rglob("*.mid"))
    pack(tmp_path / "x.tar.zst", {"a.mid": song.read_bytes()})

    def ids(embedded):
        return [s.id for s in list_samples(tmp_path, Limits(), False, print, embedded=embedded)]

    assert ids(False) == ["x.tar.zst/a.mid"]
    shutil.copy(song, tmp_path / "b.mid")
    assert ids(False) == ["b.mid"] and ids(True) == ["b.mid", "x.tar.zst/a.mid"]
