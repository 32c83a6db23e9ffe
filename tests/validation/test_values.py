"""Settings and cells mean what the user wrote."""

import json

import pytest

import batchwright as bw
from batchwright.cli import main
from batchwright.errors import UsageError
from batchwright.testing import build
from batchwright.workspace import Workspace
from batchwright.workspace.checking import load_settings
from tests.support.texts import TEXT, validated, write_texts


def settings_of(root, text):
    (root / "params.yaml").write_text(f"datasets:\n  t:\n    kind: text\n    source: 1.50\n{text}")
    return load_settings(Workspace(root), "t")


def test_text_keeps_the_spelling_that_yaml_would_change(tmp_path):
    ids = ["1.10", "12_34", "007", "0x1F", "1e3", "+5", ".5", "2021-01-05", "2021-01-05T10:00:00Z"]
    settings = settings_of(
        tmp_path,
        f"    exclude: {{ids: [{', '.join(ids)}], where: [{{column: 01, value: 1.10}}]}}\n"
        "    split: {group_by: 2.0, valid: 0.10, seed: 1_000}\n"
        "    validate: {expectations: [{type: x, kwargs: {value_set: [1.10]}}]}",
    )
    assert (settings.source, settings.exclude.ids) == ("1.50", ids)
    assert (settings.split.group_by, settings.split.valid, settings.split.seed) == (
        "2.0",
        0.1,
        1000,
    )
    assert (settings.exclude.where[0].column, settings.exclude.where[0].value) == ("01", 1.1)
    assert type(settings.validation.expectations[0].kwargs["value_set"][0]) is float


def test_a_boolean_where_text_is_wanted_asks_for_quotes(tmp_path):
    with pytest.raises(UsageError, match="put it in quotes"):
        settings_of(tmp_path, "    exclude: {ids: [True]}")
    assert settings_of(tmp_path, "    exclude: {ids: ['True']}").exclude.ids == ["True"]


def test_add_writes_a_value_as_it_was_typed(tmp_path, monkeypatch):
    write_texts(tmp_path, {"raw/a.txt": "A", "dvc.yaml": "", "params.yaml": "datasets: {}"})
    monkeypatch.chdir(tmp_path)
    assert main(["add", "t", "raw", "--kind=text", "--set", "exclude.ids=[1.10, 007]"]) == 0
    assert load_settings(Workspace(tmp_path), "t").exclude.ids == ["1.10", "007"]


def test_an_unquoted_date_is_compared_with_a_column_of_dates(tmp_path):
    write_texts(tmp_path, {"m.csv": "id,day\n000,2021-01-04\n001,2021-01-05\n", "dvc.yaml": ""})
    write_texts(tmp_path / "1.50", 2)
    where = "[{column: day, op: <, value: 2021-01-05}]"
    settings_of(tmp_path, f"    metadata: {{file: m.csv}}\n    exclude: {{where: {where}}}")
    table = bw.sample_table("t", build(tmp_path, "t", through="validate"))
    assert list(table["status"]) == ["rejected", "accepted"]


def test_an_empty_cell_leaves_whole_numbers_whole(tmp_path):
    rows = [{"id": f"{n:03}", "year": 2000 + n, "post": 15 * 10**17 + n} for n in range(1, 10)]
    write_texts(tmp_path, {"m.json": json.dumps([{"id": "000"}, *rows])})
    checks = {
        "values_to_match_regex": {"column": "year", "regex": r"^\d{4}$"},
        "values_to_be_unique": {"column": "post"},
        "values_to_be_in_set": {"column": "post", "value_set": [row["post"] for row in rows[1:]]},
        "values_to_be_between": {"column": "year", "max_value": 2008.5},
        "values_to_be_increasing": {"column": "year"},
        "mean_to_be_between": {"column": "year", "min_value": 2005, "max_value": 2005},
        "median_to_be_between": {"column": "year", "min_value": 2005, "max_value": 2005},
        "stdev_to_be_between": {"column": "year", "min_value": 2, "max_value": 3},
        "max_to_be_between": {"column": "year", "min_value": 2009},
        "sum_to_be_between": {"column": "year", "min_value": 18045, "max_value": 18045},
        "value_z_scores_to_be_less_than": {"column": "year", "threshold": 2, "double_sided": True},
        "quantile_values_to_be_between": {
            "column": "year",
            "quantile_ranges": {"quantiles": [0.5], "value_ranges": [[2005, 2005]]},
        },
    }
    expectations = [{"type": f"expect_column_{k}", "kwargs": v} for k, v in checks.items()]
    rules = {"expectations": expectations, "max_rejected": 0.5}
    table = validated(tmp_path, 10, metadata={"file": "m.json"}, validate=rules)
    assert table["code"].dropna().to_dict() == {
        "001.txt": "expect_column_values_to_be_in_set",
        "009.txt": "expect_column_values_to_be_between",
    }
    build(tmp_path, "t", through="gate")


@pytest.mark.parametrize(("first", "failing"), [("whole", "001"), ("holed", "002")])
def test_a_column_with_an_empty_cell_compares_with_one_that_has_none(tmp_path, first, failing):
    write_texts(tmp_path, {"m.csv": "id,whole,holed\n000,2,\n001,2,3\n002,2,1\n"})
    columns = {"column_A": first, "column_B": ({"whole", "holed"} - {first}).pop()}
    kwargs = {**columns, "ignore_row_if": "neither"}
    rule = {"type": "expect_column_pair_values_a_to_be_greater_than_b", "kwargs": kwargs}
    table = validated(tmp_path, 3, metadata={"file": "m.csv"}, validate={"expectations": [rule]})
    assert list(table["code"].dropna().index) == ["000.txt", f"{failing}.txt"]


@pytest.mark.parametrize(
    "condition",
    [
        {"row_condition": 'split == "test"', "condition_parser": "pandas"},
        {"row_condition": 'col("split")=="test"', "condition_parser": "great_expectations"},
        {
            "row_condition": {
                "type": "comparison",
                "column": {"name": "split"},
                "operator": "==",
                "parameter": "test",
            }
        },
    ],
)
def test_a_row_condition_can_name_the_split(tmp_path, condition):
    files = {"train/a.txt": "A", "test/b.txt": "B", "test/c.txt": "Long enough"}
    kwargs = {"column": "characters", "min_value": 5, **condition}
    rules = {"expectations": [{"type": "expect_column_values_to_be_between", "kwargs": kwargs}]}
    table = validated(tmp_path, files, validate=rules)
    assert list(table["code"].dropna().index) == ["test/b.txt"]


def test_a_removed_dataset_does_not_open_whatever_its_name(tmp_path):
    write_texts(tmp_path / "raw", 8)
    build(tmp_path, "test", **TEXT)
    (tmp_path / "params.yaml").write_text(
        "datasets:\n  t:\n    kind: text\n    source: raw\n    split:\n      test: 0.1\n"
    )
    with pytest.raises(UsageError, match="Unknown dataset 'test'"):
        bw.open_dataset("test", workspace=tmp_path)
