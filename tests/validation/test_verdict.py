from functools import partial

import numpy as np
import pandas as pd
import pytest

import batchwright as bw
from batchwright.errors import BatchwrightError, UsageError
from batchwright.settings import Expectation
from batchwright.store.outcome import Outcome
from batchwright.testing import build
from batchwright.validation import chunked_table, judge
from batchwright.validation.ledger import Ledger
from batchwright.workspace import Workspace
from tests.support.texts import TEXT, findings, validated, write_texts


def test_a_dataset_fails_just_above_max_rejected_and_no_longer_opens(tmp_path):
    write_texts(tmp_path / "raw", 19)
    write_texts(tmp_path / "raw", {"bad.txt": b"\xff"})
    build(tmp_path, "t", **TEXT)
    assert len(bw.open_dataset("t", "train", tmp_path))

    write_texts(tmp_path / "raw", {"worse.txt": b"\xfe"})
    with pytest.raises(
        BatchwrightError, match=r"2 of 21 samples were rejected \(9.5%\).*unreadable"
    ):
        build(tmp_path, "t")
    with pytest.raises(BatchwrightError, match="t failed validation"):
        bw.open_dataset("t", "train", tmp_path)
    assert bw.sample_table("t", tmp_path)["status"].value_counts()["rejected"] == 2


@pytest.mark.parametrize("files", [{"a.txt": b"\xff"}, {"a.txt": ""}, {"test/a.txt": "Held out."}])
def test_a_dataset_fails_with_nothing_to_train_on(tmp_path, files):
    write_texts(tmp_path / "raw", files)
    with pytest.raises(BatchwrightError, match="Nothing is left to train on"):
        build(tmp_path, "t", **TEXT, validate={"max_rejected": 1})


def test_severity_turns_a_rejection_into_a_warning(tmp_path):
    files = {"short.txt": "Hi", "long.txt": "Hello there"}
    assert validated(tmp_path, files, min_characters=5).loc["short.txt", "code"] == "too_short"
    table = validated(tmp_path, min_characters=5, validate={"severity": {"too_short": "warn"}})
    assert list(table.loc["short.txt", ["status", "warnings"]]) == ["accepted", "too_short"]
    assert "2 characters" in findings(tmp_path, "too_short")["short.txt"]


def test_a_file_name_that_is_not_utf8_builds(tmp_path):
    write_texts(tmp_path / "raw", {"caf\udce9.txt": "Coffee"})
    build(tmp_path, "t", **TEXT)
    assert list(bw.open_dataset("t", "train", tmp_path).ids) == ["caf\\udce9.txt#0"]


def _expecting(tmp_path, name, severity="reject", **kwargs):
    rule = {"type": name, "kwargs": kwargs, "severity": severity, "code": "mine"}
    files = {"a.txt": "one", "b.txt": "three", "c.txt": "seventeen"}
    return validated(tmp_path, files, validate={"expectations": [rule], "max_rejected": 1})


def test_own_expectations_reject_or_warn(tmp_path):
    between = "expect_column_values_to_be_between"
    table = _expecting(tmp_path, between, column="characters", max_value=5)
    assert table["code"].dropna().to_dict() == {"c.txt": "mine"}
    assert "characters is 9" in table.loc["c.txt", "message"]
    table = _expecting(
        tmp_path, "expect_column_values_to_match_regex", "warn", column="id", regex="^a"
    )
    assert list(table["warnings"]) == ["", "mine", "mine"]


def test_an_own_expectation_of_the_whole_table_fails_the_dataset(tmp_path):
    _expecting(tmp_path, "expect_column_mean_to_be_between", column="characters", min_value=100)
    (failure,) = Outcome.read(Workspace(tmp_path), "t").verdict["failures"]
    assert "expect_column_mean_to_be_between" in failure and "5.66" in failure


def test_an_expectation_sees_every_column_and_row_that_it_asks_about(monkeypatch):
    monkeypatch.setattr(chunked_table, "CHUNK_ROWS", 2)
    monkeypatch.setattr(chunked_table, "CHUNKS_AT_ONCE", 1)

    def outcome(name, **kwargs):
        rule = Expectation(type=f"expect_{name}", kwargs=kwargs)
        (result,) = judge.judge(table, np.ones(4, bool), [], {0: rule}, ledger).results
        return result["success"], [one["id"] for one in result["examples"]]

    with chunked_table.ChunkedTable(4) as table, Ledger(table, {}, {}) as ledger:
        table.put_frame(pd.DataFrame({"id": list("abcd"), "n": [1, 2, 8, 9], "my n": range(4)}))
        assert outcome("table_columns_to_match_ordered_list", column_list=["id", "n"])[0] is False
        assert outcome("column_to_exist", column="n", column_index=1)[0] is True
        never = partial(outcome, "column_values_to_be_null", column="id")
        assert never(row_condition="n > n.mean()", condition_parser="pandas")[1] == ["c", "d"]
        named = {"type": "comparison", "column": {"name": "my n"}, "operator": "==", "parameter": 1}
        assert never(row_condition=named)[1] == ["b"]


def test_own_expectations_can_judge_splits_and_groups(tmp_path):
    _expecting(
        tmp_path, "expect_column_distinct_values_to_contain_set", column="split", value_set=["test"]
    )
    (failure,) = Outcome.read(Workspace(tmp_path), "t").verdict["failures"]
    assert "column='split', value_set=['test']" in failure


@pytest.mark.parametrize(
    ("name", "kwargs", "hint"),
    [
        ("expect_column_values_to_be_betwen", {}, "mean 'expect_column_values_to_be_between'"),
        ("expect_column_values_to_be_unique", {"column": "charcters"}, "mean 'characters'"),
        ("expect_column_values_to_be_between", {"column": "id", "max": 1}, "Unknown argument"),
        ("expect_column_values_to_be_between", {"column": "id", "max_value": 1}, "could not run"),
        ("expect_compound_columns_to_be_unique", {"column_list": 3}, "wrong arguments"),
    ],
)
def test_a_wrong_expectation_is_a_settings_error(tmp_path, name, kwargs, hint):
    with pytest.raises(UsageError, match=hint):
        _expecting(tmp_path, name, **kwargs)
