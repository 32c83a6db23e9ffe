import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
import rasterio

import batchwright as bw
from batchwright.context import Context
from batchwright.errors import BatchwrightError, MachineError, SourceError, UsageError
from batchwright.kinds.change.reading.files import Files
from batchwright.kinds.change.reading.rasters import gdal
from batchwright.kinds.change.scenes.scene import Window
from batchwright.kinds.change.settings import ChangeLimits
from batchwright.report.source_blocks import source_blocks
from batchwright.sources import buckets
from batchwright.sources.folders import walk
from batchwright.sources.paths import forget_listings, path_at, signature
from batchwright.sources.remote import AccessRefused, ObjectMissing
from batchwright.testing import build, configure
from batchwright.work.parallel import Job, run_jobs
from batchwright.workspace import Workspace
from batchwright.workspace.adding import new_entry
from batchwright.workspace.checking import load_settings
from tests.formats.stored import KINDS, content_hashes
from tests.sources.store import KEY, SECRET
from tests.sources.test_packed import chat, listed, pack, picture
from tests.streaming.proxy import Proxy
from tests.support.texts import TEXT, write_texts

NOISE = np.random.default_rng(0).bytes(20 << 20)


def in_bucket(entry, store):
    return entry | {key: f"{store.url}/{entry[key]}" for key in {"source", "tokenizer"} & {*entry}}


@pytest.mark.parametrize("kind", KINDS)
def test_a_bucket_builds_as_a_folder_does_and_is_downloaded_once(
    kind, local, expected, store, tmp_path
):
    store.upload(local[0] / "raw", "raw")
    build(tmp_path, kind, "weights", **(entry := in_bucket(local[1][kind], store)))
    assert content_hashes(tmp_path, kind) == expected(kind)
    assert len(set(store.downloads)) == len(store.downloads) > 10
    store.downloads.clear()
    build(tmp_path, kind, "weights")
    assert not store.downloads
    added, _ = new_entry(Workspace(tmp_path), "again", entry["source"], None, {})
    assert (added["kind"], added["source"]) == (kind, entry["source"])


def test_only_a_replaced_object_is_downloaded_again(store, tmp_path):
    """With a kind that was written for local paths, and a side table at a URL."""
    store.upload(write_texts(tmp_path / "raw", 12), "raw")
    store.put("skip.txt", b"001.txt")
    entry = TEXT | {"source": f"{store.url}/raw", "exclude": {"file": f"{store.url}/skip.txt"}}
    before = bw.sample_table("t", build(tmp_path, "t", "validate", **entry))
    for entry in Path(os.environ["BATCHWRIGHT_CACHE_DIR"]).rglob("*.entry"):
        entry.unlink()
    store.downloads.clear()
    store.put("raw/003.txt", (tmp_path / "raw/003.txt").read_bytes().swapcase())  # Of one size.
    store.put("raw/004.txt", (tmp_path / "raw/004.txt").read_bytes())
    store.put("skip.txt", b"001.txt\n002.txt")
    digests = lambda: {s.id: s.digest for s in Context.load(Workspace(tmp_path), "t").samples()}  # noqa: E731
    old = digests()
    after = bw.sample_table("t", build(tmp_path, "t", "validate"))
    assert sorted(key for key, *_ in store.downloads) == ["raw/003.txt", "skip.txt"]
    assert [name for name, digest in digests().items() if digest != old[name]] == ["003.txt"]
    assert [list(table.id[table.split.isna()]) for table in (before, after)] == [
        ["001.txt"],
        ["001.txt", "002.txt"],
    ]


def test_a_long_listing_is_whole_and_in_a_folders_order_though_a_page_fails(store):
    names = [f"{folder}/{number:04}.mid" for folder in ("a", "a-b") for number in range(550)]
    for key in (*names, "a/", "a/.DS_Store", "out/.batchwright-output", "out/x.mid"):
        store.put(f"raw/{key}", b"")
    store.put("raw-other/x.mid", b"")
    store.fault = lambda: (503, "SlowDown") if store.requests == 4 else None
    assert list(walk(path_at(f"{store.url}/raw/"))) == names
    assert all(signature(f"{store.url}/raw/{name}") for name in names) and store.requests == 5


@pytest.mark.parametrize("name", ["{}.jpg", "{}/0.jpg"])
def test_a_fresh_worker_does_not_ask_for_each_file(store, name):
    for number in range(100):
        store.put(f"raw/{name.format(number)}", b"x")
    assert all(signature(f"{store.url}/raw/{name.format(n)}")[0] == 1 for n in range(100))
    assert store.requests < 20


def test_a_path_in_a_bucket_reads_like_one_on_disk(store):
    odd = "ü #1?%20+.txt"
    store.put(f"raw/a/{odd}", "é".encode())
    store.put("raw/empty", b"")
    root = pickle.loads(pickle.dumps(path_at(f"{store.url}/raw")))
    file = root / "b/../a" / odd
    assert file.read_text("utf-8") == Path(file).read_text("utf-8") == "é"
    assert (file.stat().st_size, file.suffix, file.parent.parent) == (2, ".txt", root)
    assert [(p.name, p.is_dir()) for p in root.iterdir()] == [("a", True), ("empty", False)]
    assert (root / "empty").read_bytes() == b"" and not (root / "none").exists()
    assert str(root / "../../..") == store.url and not path_at("s3://no-such-bucket/x").exists()
    with pytest.raises(FileNotFoundError):
        (root / "none").read_bytes()
    with pytest.raises(UsageError, match="never changed"):
        file.open("w")


def test_another_store_is_listed_through_its_driver(request):
    files = fsspec.filesystem("memory")
    request.addfinalizer(lambda: files.rm("/bucket", recursive=True))
    files.pipe({"/bucket/raw/a/1.txt": b"1", "/bucket/raw/2.txt": b"2"})
    root = path_at("memory://bucket/raw")
    assert [path.name for path in root.iterdir()] == ["2.txt", "a"]
    assert [(root / name).read_bytes() for name in walk(root)] == [b"2", b"1"]


def test_part_of_a_listing_does_not_pass_for_the_whole(store, request, monkeypatch):
    for number in range(1001):
        store.put(f"raw/{number}.mid", b"")
    store.fault = lambda: (404, "NoSuchKey") if store.requests > 3 else None
    with pytest.raises(ObjectMissing):
        list(walk(path_at(f"{store.url}/raw")))

    files = fsspec.filesystem("memory")
    request.addfinalizer(lambda: (monkeypatch.undo(), files.rm("/partly", recursive=True)))
    files.pipe({"/partly/raw/closed/1.txt": b"1", "/partly/raw/2.txt": b"2"})
    ls = type(files).ls

    def guarded(self, path, **options):
        if path.endswith("closed"):
            raise PermissionError
        return ls(self, path, **options)

    monkeypatch.setattr(type(files), "ls", guarded)
    with pytest.raises(AccessRefused, match="raw/closed"):
        list(walk(path_at("memory://partly/raw")))


@pytest.mark.parametrize("is_listing", [False, True])
def test_a_reply_about_names_that_only_trickles_in_is_given_up(is_listing, monkeypatch, request):
    request.addfinalizer((proxy := Proxy(0)).stop)
    monkeypatch.setattr(proxy.RequestHandlerClass, "do_HEAD", lambda it: it.do_GET(), False)
    proxy.fault = lambda request: "trickle"
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
    monkeypatch.setenv("BATCHWRIGHT_REMOTE_PATIENCE", "0.4")
    monkeypatch.setattr(buckets, "_PAGE_BYTES", 0)
    bucket = buckets.Bucket("s3://bucket")
    with pytest.raises(MachineError, match="FSTimeoutError"):
        bucket.children("raw") if is_listing else bucket.stamp("raw")


@pytest.mark.parametrize("key", ["raw/a//b.mid", "raw/../b.mid", "raw/a"])
def test_an_object_that_no_path_reaches_stops_the_scan(store, key):
    store.put("raw/a/c.mid", b"x")
    store.put(key, b"x")
    with pytest.raises(SourceError, match=f"{key} has a name that no file could have"):
        list(walk(path_at(f"{store.url}/raw")))


@pytest.mark.parametrize("size", [100, 9 << 20])
def test_an_object_that_is_replaced_after_the_listing_is_not_read(store, size):
    store.put("a", NOISE[:size])
    path = path_at(f"{store.url}/a")
    assert path.is_file()
    store.put("a", NOISE[1 : size + 1])
    with pytest.raises(BatchwrightError, match="changed during the run"):
        path.read_bytes()
    store.put("a", NOISE[:size])
    forget_listings()
    assert path.read_bytes() == NOISE[:size]


def test_a_worker_does_not_read_a_later_version_than_the_scan_saw(store, tmp_path):
    store.put("raw/a.txt", b"Old")
    build(tmp_path, "t", "manifest", **TEXT | {"source": f"{store.url}/raw"})
    context = Context.load(Workspace(tmp_path), "t")
    store.put("raw/a.txt", b"New")
    job = Job(None, (context.root / "a.txt").read_bytes, sample=next(context.samples()))
    with pytest.raises(BatchwrightError, match="changed during the run"):
        list(run_jobs([job], context.workload()))


def test_the_cache_is_bounded_and_its_damage_is_harmless(store, tmp_path, monkeypatch):
    monkeypatch.setenv("BATCHWRIGHT_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("BATCHWRIGHT_CACHE_BYTES", "5e6")
    store.put("a", NOISE)
    for _ in range(2):
        forget_listings()
        with path_at(f"{store.url}/a").open("rb") as file:
            file.seek(-100, os.SEEK_END)
            assert file.read() == NOISE[-100:] and file.seek(0) == 0 and file.read() == NOISE
        assert 0 < sum(one.stat().st_size for one in tmp_path.rglob("*.entry")) <= 5e6
        for one in tmp_path.rglob("*.entry"):
            one.write_bytes(one.read_bytes()[::-1])


def test_a_large_geotiff_is_read_by_ranges_and_a_fault_is_not_its_own(store, tmp_path, monkeypatch):
    pixels = np.frombuffer(NOISE, np.uint8).reshape(1, 4096, 5120)
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 0, 0, -10, 0), "tiled": True}
    with rasterio.open(
        tmp_path / "a.tif", "w", "GTiff", 5120, 4096, 1, dtype="uint8", **place
    ) as f:
        f.write(pixels)
    (tmp_path / "a.tif.aux.xml").write_text(
        '<PAMDataset><PAMRasterBand band="1"><NoDataValue>7</NoDataValue></PAMRasterBand>'
        "</PAMDataset>"
    )
    store.upload(tmp_path, "raw")
    with gdal():
        raster = Files(path_at(f"{store.url}/raw"), ChangeLimits())["a.tif"]
        assert (raster.read([1], Window(2048, 512, 99, 99)) == pixels[:, 2048:2147, 512:611]).all()
        assert raster.file.nodata == 7 and store.downloaded_bytes() < len(NOISE) / 5
        monkeypatch.setenv("BATCHWRIGHT_REMOTE_PATIENCE", "0.4")
        store.fault = lambda: (503, "SlowDown")
        with pytest.raises(MachineError, match=r"raw/a\.tif"):
            raster.read([1], Window(3500, 0, 99, 99))


def test_a_url_in_a_record_is_fetched_only_under_the_media_root(store, tmp_path):
    for key in ("media/a.png", "private/a.png"):
        store.put(key, picture(1))
    urls = [
        f"{store.url}/{key}" for key in ("media/a.png", "private/a.png", "media/../private/a.png")
    ]
    rows = [chat(n, image=url) for n, url in enumerate([*urls, "a.png", "../private/a.png"])]
    (manifest := tmp_path / "m.json").write_text(json.dumps(rows))
    samples, _ = listed(manifest, media_root=f"{store.url}/media")
    assert [sample.files or sample.findings[0].code for sample in samples] == [
        *(["a.png"], "remote_media", "remote_media", ["a.png"], "outside_media_root")
    ]
    assert {sample.findings[0].code for sample in listed(manifest)[0][:3]} == {"remote_media"}


@pytest.mark.parametrize("kind", ["conversations", "change"])
def test_a_signed_url_in_a_source_reaches_no_artifact_and_no_page(kind, local, tmp_path):
    urls = [f"https://me:{SECRET}@host/a.png", f"https://host/b.png?v=1&X-Amz-Signature={SECRET}"]
    if kind == "change":
        (source := tmp_path / "t.csv").write_text("before,after\n{0},{1}\n{1},{0}".format(*urls))
        entry = {"kind": kind}
    else:
        (source := tmp_path / "m.json").write_text(json.dumps([chat(0, image=u) for u in urls]))
        entry = {"kind": kind, "tokenizer": str(local[0] / local[1][kind]["tokenizer"])}
    build(tmp_path, "t", "validate", source=source.name, **entry)
    tables = [pd.read_parquet(path).to_csv() for path in tmp_path.rglob("*.parquet")]
    pages = [source_blocks(Workspace(tmp_path), "t", row, ()) for row in range(2)]
    assert "https://host/b.png?v=1" in str(tables) and "https://host/b.png?v=1" in str(pages)
    assert SECRET not in str(tables) + str(pages)


@pytest.mark.parametrize(("kind", "form"), [("change", "zip"), ("conversations", "gztar")])
def test_an_archive_in_a_bucket_builds_as_its_folder_does(
    kind, form, local, expected, store, tmp_path
):
    packed = Path(shutil.make_archive(tmp_path / kind, form, local[0] / "raw" / kind))
    store.put(packed.name, packed.read_bytes())
    entry = local[1][kind] | {"source": f"{store.url}/{packed.name}"}
    if kind == "conversations":
        entry["tokenizer"] = f"{entry['source']}/tokenizer.json"
    build(tmp_path, kind, "weights", **entry)
    assert content_hashes(tmp_path, kind) == expected(kind)


def test_unchanged_archives_are_not_opened_again_though_the_cache_has_lost_them(
    local, store, tmp_path, monkeypatch, capfd
):
    monkeypatch.setenv("BATCHWRIGHT_CACHE_BYTES", "0")
    song = next((local[0] / "raw/midi").rglob("*.mid")).read_bytes()
    store.put("songs/a.zip", pack(tmp_path / "a.zip", {"a.mid": song}).read_bytes())
    shard = pack(tmp_path / "0.tar", {"0.json": chat(0, image="0.png"), "0.png": picture(0)})
    store.put("shards/0.tar", shard.read_bytes())
    tokenizer = str(local[0] / local[1]["conversations"]["tokenizer"])
    configure(tmp_path, "songs", kind="midi", source=f"{store.url}/songs")
    configure(
        tmp_path, "shards", kind="conversations", source=f"{store.url}/shards", tokenizer=tokenizer
    )
    for name in ("songs", "shards"):
        build(tmp_path, name, "manifest")
        assert store.downloads and "larger than the cache" in capfd.readouterr().err
        store.downloads.clear()
        build(tmp_path, name, "manifest")
        assert not store.downloads


def test_tables_in_a_bucket_are_read(local, store, tmp_path):
    song = next((local[0] / "raw/midi").rglob("*.mid")).read_bytes()
    store.put("songs/a.mid", song)
    store.put("songs/rows.parquet", pd.DataFrame({"midi": [song]}).to_parquet())
    (tmp_path / "splits.csv").write_text("file,split\na.mid,test\n")
    for name in ("a/1_B02.png", "a/1_B03.png", "b/1_B02.png", "b/1_B03.png"):
        store.put(f"pairs/{name}", picture(1))
    store.put("pairs/t.csv", f"before,after\na/1_*.png,{store.url}/pairs/b/1_*.png\n".encode())
    midi = {"kind": "midi", "listing": "splits.csv", "embedded": True}
    build(tmp_path, "m", "manifest", source=f"{store.url}/songs", **midi)
    build(tmp_path, "c", "manifest", source=f"{store.url}/pairs/t.csv", kind="change")
    songs, [pair] = (list(Context.load(Workspace(tmp_path), name).samples()) for name in "mc")
    assert [(one.id, one.split) for one in songs] == [("a.mid", "test"), ("rows.parquet:0", None)]
    assert len(pair.files) == 4 and all(pair.digests)


def test_refused_credentials_are_named_and_not_repeated(store, tmp_path):
    store.fault = lambda: (403, "InvalidAccessKeyId")
    with pytest.raises(AccessRefused, match=f"{store.url}/raw") as refusal:
        build(tmp_path, "t", **TEXT | {"source": f"{store.url}/raw"})
    assert KEY not in str(refusal.value) and refusal.value.__context__ is None


@pytest.mark.parametrize(
    ("url", "message"),
    [
        (f"s3://{KEY}:{SECRET}@bucket/raw", "give the credentials in the environment"),
        (f"s3://{KEY}:a/{SECRET}@bucket/raw", "give the credentials in the environment"),
        (f"az://box/raw?sig={SECRET}", "give the credentials in the environment"),
        (f"https://{SECRET}@host/raw", "give the credentials in the environment"),
        ("file:///raw", "without file://"),
        ("hf://datasets/owner/name/raw", "Pin it"),
        ("hf://datasets/owner/name@main/raw", "Pin it"),
    ],
)
def test_a_url_with_a_secret_or_without_a_commit_is_refused(tmp_path, url, message):
    workspace = Workspace(configure(tmp_path, "t", kind="midi", source=url))
    for attempt in (
        lambda: load_settings(workspace, "t"),
        lambda: new_entry(workspace, "u", url, None, {}),
        lambda: new_entry(workspace, "u", tmp_path, None, {"media_root": url}),
    ):
        with pytest.raises(UsageError, match=message) as refusal:
            attempt()
        assert SECRET not in str(refusal.value)


@pytest.mark.parametrize(("scheme", "package"), [("gs", "gcsfs"), ("az", "adlfs")])
def test_a_missing_driver_is_named(monkeypatch, scheme, package):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, scheme, raising=False)
    with pytest.raises(UsageError, match=f"pip install {package}"):
        path_at(f"{scheme}://bucket/raw").exists()
