import json

import numpy as np
import pytest

from batchwright.bpe import load, save
from batchwright.errors import UsageError

MERGES = [(0, 1, 3), (3, 2, 4)]


@pytest.mark.parametrize("merges", [[], MERGES, np.array(MERGES)])
def test_a_saved_table_is_plain_json_and_loads_again(tmp_path, merges):
    path = tmp_path / "new" / "földer $x" / "merges.json"
    save(merges, str(path))
    assert json.loads(path.read_text()) == [list(merge) for merge in merges]
    assert load(path) == [tuple(merge) for merge in merges]


def test_a_missing_file_is_an_empty_table(tmp_path):
    assert load(tmp_path / "absent" / "merges.json") == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_table_saved_by_a_windows_editor_loads(tmp_path, encoding):
    (tmp_path / "m.json").write_text(json.dumps(MERGES, indent=2), encoding, newline="\r\n")
    assert load(tmp_path / "m.json") == MERGES


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (b"", "not valid JSON"),
        (b"[[0, 1, 3], [3, 2", "not valid JSON"),
        (b"\x80\x04\x95", "not valid JSON"),
        pytest.param(b"[" * 100_000, "not valid JSON", id="deep"),
        (b'{"merges": []}', "must hold a JSON list"),
        (b"[[0, 1, 3], [3, 2, 5]]", r"Merge 1, \[3, 2, 5\], is out of order.* must make id 4"),
        (b"[[0, 1, 4], [0, 2, 3]]", "out of order"),
        (b"[[0, 4, 3], [0, 1, 4]]", "refers forward to id 4"),
        (b"[[3, 1, 3]]", "refers forward to id 3"),
        (b"[[0, 1, 3], [0, 1, 4]]", "repeats the pair of merge 0"),
        (b"[[-1, 1, 3]]", "outside 0 to"),
        (b"[[0, 1, 99999999999999999999]]", "outside 0 to"),
        (b"[[0, 1]]", "not three whole numbers"),
        (b"[0, 1, 3]", "not three whole numbers"),
        (b"[[0, 1.5, 3]]", "not three whole numbers"),
        (b"[[0, true, 3]]", "not three whole numbers"),
        (b'[["0", "1", "3"]]', "not three whole numbers"),
    ],
)
def test_a_damaged_table_is_refused_with_its_name_fault_and_remedy(tmp_path, content, fault):
    (tmp_path / "m.json").write_bytes(content)
    with pytest.raises(UsageError, match=rf"m\.json as a merge table\..*{fault}.*Restore the file"):
        load(tmp_path / "m.json")


def test_saving_a_damaged_table_keeps_the_old_file(tmp_path):
    save(MERGES, tmp_path / "m.json")
    with pytest.raises(UsageError, match="refers forward"):
        save([(0, 9, 3)], tmp_path / "m.json")
    assert load(tmp_path / "m.json") == MERGES


@pytest.mark.parametrize("use", [load, lambda path: save(MERGES, path)])
def test_a_folder_is_refused(tmp_path, use):
    with pytest.raises(UsageError, match="is a folder"):
        use(tmp_path)
