"""Manifests and paths as people save them."""

import json
import tracemalloc
import unicodedata

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import batchwright as bw
from batchwright.errors import SourceError
from batchwright.kinds.conversations import KIND, ConversationDataset
from batchwright.kinds.conversations.manifests import json_text
from batchwright.kinds.conversations.manifests.containers import read_rows
from batchwright.kinds.conversations.scan import ManifestScan
from batchwright.kinds.conversations.settings import ConversationLimits, ConversationSettings
from tests.conversations.helpers import SMALL, assert_same, noise, record, write_lines

RECORDS = [record("Café 猫\u2028?", "Oui.\nNon.", id=7), record(id="b")]
LINES = "".join(f"{json.dumps(one, ensure_ascii=False)}\n" for one in RECORDS)
ARRAY = json.dumps(RECORDS, ensure_ascii=False, indent=2)
TABLE = 'id,instruction,output\n7,Café 猫\u2028?,"Oui.\nNon."\nb,Hello.,Hi.\n'
SAVED = {
    "lines named .json": LINES.encode(),
    "BOM": ARRAY.encode("utf-8-sig"),
    "joined files with BOMs": b"".join(f"{x}\n".encode("utf-8-sig") for x in LINES.split("\n")),
    "UTF-16 lines": LINES.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 array": ARRAY.encode("utf-16-be"),
    "blank lines": ("\n" + LINES.replace("\n", "\n \n")).encode(),
    "trailing comma": (ARRAY[:-2] + ",\n]").encode(),
    "indented objects": "\n".join(json.dumps(one, indent=2) for one in RECORDS).encode(),
    "nothing for media": json.dumps(
        [RECORDS[0] | {"image": None}, RECORDS[1] | {"image": []}]
    ).encode(),
    "pandas": json.dumps([RECORDS[0] | {"id": 7.0, "image": float("nan")}, RECORDS[1]]).encode(),
    "CSV from Excel": TABLE.replace("\n", "\r\n").replace(",", ";").encode("utf-8-sig"),
    "CSV with a title": f"My data,,\n,,\n{TABLE.replace('output', ' Output')},,\n".encode(),
    "CSV titled like a column": f"Conversations\n{TABLE}".encode(),
    "the same from Excel": f"Conversations,,\r\n,,\r\n{TABLE}".encode("utf-16"),
    "CSV typed with spaces": TABLE.replace(",", ", ").encode(),
    "Unicode text": TABLE.replace(",", "\t").encode("utf-16"),
}


def rows_of(path, **limits):
    rows = read_rows(path, path.name, ConversationLimits(**limits), "instruction".__eq__)
    return [row.code if isinstance(row, bw.Rejected) else row for _, row in rows]


@pytest.mark.parametrize("way", SAVED)
def test_files_as_people_save_them_give_the_clean_tensors(tmp_path, tokenizer, dataset_of, way):
    (tmp_path / "saved.json").write_bytes(SAVED[way])
    dataset = ConversationDataset(tmp_path / "saved.json", tokenizer=tokenizer)
    assert dataset.ids == ["7", "b"]
    for item, clean in zip(dataset, dataset_of(*RECORDS), strict=True):
        assert_same(item, clean)


@pytest.mark.parametrize("broken", ['{"conversations": [', "oops", '{"id": 1,'])
@pytest.mark.parametrize("place", [0, 1])
def test_a_broken_line_rejects_only_itself_by_number(tmp_path, tokenizer, broken, place):
    lines = [json.dumps(record())] * 2
    lines.insert(place, broken)
    (tmp_path / "a.jsonl").write_text("\n" + "\n".join(lines))
    dataset = ConversationDataset(tmp_path / "a.jsonl", tokenizer=tokenizer)
    with pytest.raises(bw.Rejected, match=f"bad_record.*a.jsonl, line {place + 2}: It is not JSON"):
        dataset[place]
    assert_same(dataset[1 - place], dataset[2])


def test_bytes_of_another_encoding_reject_their_record(tmp_path, tokenizer):
    (tmp_path / "a.csv").write_bytes("instruction,output\nCafé?,Oui.\nTea?,Yes.\n".encode("cp1252"))
    dataset = ConversationDataset(tmp_path / "a.csv", tokenizer=tokenizer)
    with pytest.raises(bw.Rejected, match="Save the manifest as UTF-8"):
        dataset[0]
    assert len(dataset[1]["input_ids"])


def test_numbers_in_a_csv_are_numbers_only_in_the_users_own_columns(tmp_path):
    (tmp_path / "a.csv").write_text("id,instruction,output,score,zip\n01,2+2,4,0.50,01234\n")
    settings = ConversationSettings(kind="conversations", source="a.csv")
    (sample,) = ManifestScan(tmp_path / "a.csv", tmp_path, settings).samples()
    assert (sample.id, sample.columns) == ("01", {"score": 0.5, "zip": "01234"})
    assert sample.spec == {"turns": [["human", "2+2"], ["gpt", "4"]]}


def listed(source):
    settings = ConversationSettings(kind="conversations", source=source.name)
    listing = ManifestScan(source, source.parent, settings)
    return list(listing.samples()), listing.warnings


@pytest.mark.parametrize("title", ["", "Conversations\n\n"])
def test_a_csv_may_have_conversations_as_its_only_column(tmp_path, title):
    cells = [json.dumps(record(text)["conversations"]) for text in ("a, query, b", "Two?")]
    table = pd.DataFrame({"conversations": cells}).to_csv(index=False)
    (tmp_path / "a.csv").write_text(title + table, encoding="utf-8-sig")
    samples, _ = listed(tmp_path / "a.csv")
    assert [sample.spec["turns"][0][1] for sample in samples] == ["a, query, b", "Two?"]


def test_a_looping_link_does_not_end_the_search_for_missing_media(tmp_path):
    home = tmp_path / "home"  # The search reaches two folders up, where other tests write.
    source = write_lines(home / "data/a.jsonl", [record(image="a.png"), record(image="loop/a")])
    (home / "pictures").mkdir()
    noise(0).save(home / "pictures/a.png")
    for folder in (home, source.parent):
        (folder / "loop").symlink_to("loop")
    samples, _ = listed(source)
    assert [sample.findings[0].code for sample in samples] == ["unreadable_media"] * 2
    assert "It is under ../pictures" in samples[0].findings[0].message


def test_python_text_in_a_cell_is_read_as_pandas_meant_it(tmp_path):
    history = [("It's \"a\" 'b' array(", "] [ , dtype=x\\"), ("Two?\n", "2")]
    rows = [{"query": "Q", "response": "A", "history": history}]
    expected = [*(text for pair in history for text in pair), "Q", "A"]
    for frame in (pd.DataFrame(rows), pa.Table.from_pylist(rows).to_pandas()):
        frame.to_csv(tmp_path / "a.csv")
        (sample,), _ = listed(tmp_path / "a.csv")
        assert [text for _, text in sample.spec["turns"]] == expected


@pytest.mark.parametrize(("last", "read"), [("g,h", 0), ('"g",h\ni,j', 1)])
def test_an_open_quote_in_a_csv_loses_no_line_unseen(tmp_path, last, read):
    (tmp_path / "a.csv").write_text(f'instruction,output\na,b\n"c,d\ne,f\n{last}\n')
    samples, _ = listed(tmp_path / "a.csv")
    assert [bool(sample.spec) for sample in samples] == [True, False, False, False, *[True] * read]
    assert "line 5: A quote in the record at line 3" in samples[3].findings[0].message


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ({"instruction": "Sum up.", "context": "Text.", "response": "So."}, "`context`, which"),
        (record(system_prompt="Be brief."), "map it to system"),
        (record(image_path="a.png"), "map it to image"),
        (record(history=[["One?", "1"]]), "`history` beside"),
        (record(label=False), "KTO"),
        (record(split="eval"), "the split 'eval'"),
    ],
)
def test_a_key_that_seems_meant_for_the_model_is_not_passed_over_in_silence(tmp_path, row, said):
    harmless = record(answer="No.", context="quiz", label=0, split="val")
    _, (warning,) = listed(write_lines(tmp_path / "a.jsonl", [row, harmless, row]))
    assert warning.startswith("2 records have") and said in warning
    assert warning.endswith("The first is a.jsonl, line 1.")


def test_parts_that_are_compressed_or_name_no_split_are_reported(tmp_path):
    for name in ("train.jsonl", "eval.jsonl"):
        write_lines(tmp_path / name, [record()])
    write_lines(tmp_path / "more.jsonl", [record(split="test")])
    (tmp_path / "train-2.jsonl.gz").write_bytes(b"\x1f\x8b")
    _, (packed, unplaced) = listed(tmp_path)
    assert "1 compressed file, such as train-2.jsonl.gz" in packed
    assert unplaced.startswith("No split is named by 1 file, such as eval.jsonl")


def test_a_csv_row_with_an_unquoted_comma_is_rejected(tmp_path):
    (tmp_path / "a.csv").write_text("instruction,output\nWell, then?,Yes.\nSo?,No.\n")
    assert rows_of(tmp_path / "a.csv") == ["bad_record", {"instruction": "So?", "output": "No."}]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (ARRAY[:-40].encode(), "not valid JSON at line 2[0-9]"),
        (ARRAY[:-1].encode(), "before its closing bracket"),
        (ARRAY.replace('"human"', "human").encode(), "line 5: Expecting value"),
        (b"PAR1" + bytes(100), "damaged or incomplete"),
        (b"name,age\nAda,36\n", "rename.keys"),
        (b"\x1f\x8b\x08\x00\xff\xfe\x81", "compress it again"),
        (b"", "no records"),
    ],
)
def test_an_unreadable_manifest_says_why(tmp_path, tokenizer, content, said):
    (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(SourceError, match=said):
        ConversationDataset(tmp_path / "a.json", tokenizer=tokenizer)


_TEXT = st.text('a"\\[]{}é\n,', max_size=30)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False) | _TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
    max_leaves=8,
)


@given(st.lists(st.dictionaries(_TEXT, _VALUES, max_size=3), max_size=5), st.integers(1, 40))
def test_an_array_reads_the_same_wherever_its_chunks_end(tmp_path_factory, values, chunk):
    path = tmp_path_factory.getbasetemp() / "chunks.json"
    path.write_text(json.dumps(values))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_text, "_CHUNK", chunk)
        assert rows_of(path) == values
        fitting = [v if len(json.dumps(v)) <= 60 else "too_large" for v in values]
        assert rows_of(path, record_bytes=60) == fitting


@pytest.mark.parametrize(("start", "between", "end"), [("[", ",", "]"), ("", "\n", "")])
def test_a_large_manifest_and_a_huge_record_take_bounded_memory(tmp_path, start, between, end):
    texts = [json.dumps(record("x" * 10_000))] * 2000 + [json.dumps(record("x" * 20_000_000)), "{}"]
    (path := tmp_path / "a.json").write_text(start + between.join(texts) + end)
    tracemalloc.start()
    rows = read_rows(path, "a.json", ConversationLimits(record_bytes=100_000), bool)
    faults = [isinstance(row, bw.Rejected) for _, row in rows]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert faults == [False] * 2000 + [True, False]
    assert peak < 10_000_000


@pytest.mark.parametrize("depth", [64, 100_000])
def test_deep_nesting_rejects_one_record(tmp_path, depth):
    texts = ['{"a": ' + "[" * n + "]" * n + "}" for n in (63, depth, 1)]
    for text in ("\n".join(texts), f"[{','.join(texts)}]"):
        (tmp_path / "a.json").write_text(text)
        assert rows_of(tmp_path / "a.json")[1:] == ["too_large", {"a": []}]
        assert isinstance(rows_of(tmp_path / "a.json")[0], dict)


def test_tables_have_a_limit_on_record_size_too(tmp_path):
    rows = [{"instruction": "x" * 500}, {"instruction": "y"}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    (tmp_path / "a.csv").write_text(f"instruction\n{'x' * 500}\ny\n")
    for name in ("a.parquet", "a.csv"):
        assert rows_of(tmp_path / name, record_bytes=100) == ["too_large", rows[1]]


def test_repeated_ids_stay_apart(dataset_of):
    with pytest.warns(UserWarning, match="more than once"):
        dataset = dataset_of(*(record(id=name) for name in ("a", "a#2", "a", 4)), record())
    assert dataset.ids == ["a", "a#2", "a#3", "4", "4#2"]


def test_a_folder_of_parts(tmp_path, tokenizer):
    for seed, folder in enumerate(("one", "two")):
        write_lines(tmp_path / folder / "part.jsonl", [record("<image>", image="a.png")])
        noise(seed).save(tmp_path / folder / "a.png")
    (tmp_path / "dataset_info.json").write_text('{"features": {}}')
    write_lines(tmp_path / "one" / "cache-0123456789abcdef.arrow", [record()])
    (tmp_path / "scores.csv").write_text("name,score\na,1\n")
    assert "in 2 files" in KIND.detect(tmp_path, {}).summary
    with pytest.warns(UserWarning, match="1 file, such as scores.csv"):
        dataset = ConversationDataset(tmp_path, tokenizer=tokenizer, **SMALL)
    assert dataset.ids == ["one/part.jsonl:0", "two/part.jsonl:0"]
    assert not dataset[0]["pixel_values"].equal(dataset[1]["pixel_values"])
    (tmp_path / "three.parquet").write_bytes(b"PAR1")
    with pytest.raises(SourceError, match=r"three\.parquet is damaged"):
        ConversationDataset(tmp_path, tokenizer=tokenizer)


def test_other_sources_are_not_detected(tmp_path):
    noise(0).save(tmp_path / "a.png")
    (tmp_path / "scenes.json").write_text('{"images": [], "videos": []}')
    (tmp_path / "broken.json").write_text("[{")
    for source in (tmp_path, tmp_path / "a.png", tmp_path / "scenes.json"):
        assert KIND.detect(source, {}) is None


def test_paths_as_people_write_them(tmp_path, dataset_of):
    name = "Phötos/it's $a [1].png"
    (tmp_path / "Phötos").mkdir()
    noise(0).save(tmp_path / name)
    spellings = [
        *(name, f"./{name}", name.replace("/", "\\"), name.upper(), f"x/../{name}"),
        *(unicodedata.normalize("NFD", name), str(tmp_path / name), (tmp_path / name).as_uri()),
    ]
    dataset = dataset_of(*(record("<image>", image=path) for path in spellings))
    for item in dataset:
        assert_same(item, dataset[0])


@pytest.mark.filterwarnings("ignore:.*media files are missing")
@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("AB.png", "any of Ab.png, aB.png"),
        ("a\0.png", "is not in"),
        ("x" * 5000, "is not in"),
        (".", "is not in"),
    ],
    ids=["ambiguous", "null", "long", "folder"],
)
def test_a_path_that_names_no_one_file(tmp_path, dataset_of, path, said):
    for name in ("Ab.png", "aB.png"):
        noise(0).save(tmp_path / name)
    with pytest.raises(bw.Rejected, match=f"unreadable_media.*{said}"):
        dataset_of(record("<image>", image=path))[0]


def test_paths_out_of_the_root_need_a_setting(tmp_path, dataset_of):
    (root := tmp_path / "media").mkdir()
    noise(0).save(tmp_path / "media-private.png")
    paths = ["../media-private.png", "a\\..\\..\\media-private.png", f"{root}-private.png"]
    records = [record("<image>", image=path) for path in paths]
    for index in range(len(paths)):
        with pytest.raises(bw.Rejected, match="outside_media_root"):
            dataset_of(*records, media_root=root)[index]
        allowed = dataset_of(*records, media_root=root, allow_outside_root=True)
        assert allowed[index]["grid_thws"].tolist() == [[1, 4, 4]]


@pytest.mark.parametrize("likely", ["set/images", "coco", "."])
def test_a_wrong_media_root_gets_a_suggestion(tmp_path, likely):
    manifest = write_lines(tmp_path / "set" / "a.jsonl", [record("<image>", image="train/a.png")])
    (tmp_path / likely / "train").mkdir(parents=True)
    noise(0).save(tmp_path / likely / "train" / "a.png")
    note = KIND.detect(manifest, {}).notes[0]
    assert f"media root, {manifest.parent}. It is under {tmp_path / likely}," in note
