"""The promises that every kind keeps, tested on its own demo data."""

import math
import pickle
import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import pytest
import torch

import batchwright as bw
from batchwright.context import Context
from batchwright.display import Table
from batchwright.findings import Constraint, evaluate
from batchwright.kinds.base import Kind, get_kind, kind_of
from batchwright.settings import Settings, described_settings
from batchwright.stages import STAGE_TABLE
from batchwright.store.built import Built
from batchwright.tasks.exporting import export_dataset
from batchwright.testing.building import artifact_hashes, build, file_hashes
from batchwright.validation.judge import judge_frame
from batchwright.work.parallel import WORKERS_VARIABLE
from batchwright.workspace import Workspace
from batchwright.workspace.scaffold import demo_entry

_NAME, _SOURCE = "demo", Path("raw")
_TRAINING_SCRIPT = """
import sys
import batchwright as bw
next(iter(bw.create_loader(bw.open_dataset("demo", "train", sys.argv[1]))))
print(*{"prefect", "dvc", "great_expectations"} & set(sys.modules))
"""


class KindTests:
    """Tests that a kind keeps Batchwright's promises, on the data that its `write_demo` makes.

    Subclass it in a pytest module, under a name that starts with `Test`, and set `kind` to the name
    of your kind.
    """

    kind: ClassVar[str]

    @pytest.fixture(scope="class")
    @classmethod
    def workspace(cls, tmp_path_factory: pytest.TempPathFactory) -> Path:
        root = tmp_path_factory.mktemp(cls.kind)
        return build(root, _NAME, **demo_entry(cls.kind, root, _SOURCE))

    @pytest.fixture
    def context(self, workspace: Path) -> Context:
        return Context.load(Workspace(workspace), _NAME)

    def test_every_setting_is_described_and_declared_by_a_step(self) -> None:
        kind: Kind = get_kind(self.kind)
        steps = [*kind.uses.values(), *(stage.uses for stage in STAGE_TABLE.values())]
        declared = [path for paths in steps for path in paths]
        common = described_settings(Settings)
        for path, field in described_settings(kind.settings_model).items():
            assert field.description, f"{path} has no description"
            used = any(f"{path}.".startswith(f"{one}.") for one in declared)
            assert used or path in common, f"no step of `uses` lists {path}"

    def test_it_detects_its_demo_but_not_an_empty_folder(
        self, context: Context, tmp_path: Path
    ) -> None:
        found = kind_of(context).detect(context.source, {})
        assert found and found.summary
        assert kind_of(context).detect(tmp_path, {}) is None

    def test_every_sample_is_accounted_for(self, context: Context) -> None:
        table = context.table()
        assert list(table["id"]) == [sample.id for sample in context.samples()]
        assert set(table["status"]) == {"accepted", "rejected"}, "the demo needs a bad sample"
        rejected = table[table["status"] == "rejected"]
        assert set(rejected["code"]) <= set(context.kind.all_codes())
        assert rejected["message"].str.len().min() > 0
        assert table["split"].notna().equals(table["status"] == "accepted")
        assert table.groupby("group")["split"].nunique().max() == 1

    def test_another_folder_and_worker_count_give_the_same_bytes(
        self, workspace: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        monkeypatch.setenv(WORKERS_VARIABLE, "3")
        other = tmp_path / 'an "odd" $folder\'s n\xe4me'
        entry = demo_entry(self.kind, other, _SOURCE)
        untouched = file_hashes(other / _SOURCE)
        assert artifact_hashes(build(other, _NAME, **entry)) == artifact_hashes(workspace)
        assert file_hashes(other / _SOURCE) == untouched

    def test_each_constraint_fails_a_corrupted_table(self, context: Context) -> None:
        table = context.table()
        sound: Any = table[table["status"] == "accepted"].iloc[0].to_dict()
        rules = kind_of(context).constraints(context.at("validate"))
        broken = [(rule, row) for rule in rules for row in _breaking(rule, sound)]
        assert broken
        frame = type(table)([row for _, row in broken])
        findings = judge_frame(frame, rules, context.kind.all_codes())
        found = set(findings[["row", "code"]].itertuples(index=False))
        assert {(row, rule.code) for row, (rule, _) in enumerate(broken)} <= found

    def test_each_batch_check_can_fail(self, context: Context, workspace: Path) -> None:
        dataset = bw.open_dataset(_NAME, "train", workspace)
        sound = dataset.measure_batch(next(iter(bw.create_loader(dataset))))
        rules = kind_of(context).batch_constraints(dataset.built)
        assert rules and not evaluate(rules, sound)
        for rule in rules:
            failures = [evaluate([rule], values) for values in _breaking(rule, sound)]
            assert failures and all(failures)

    def test_workers_and_a_restart_change_no_batch(self, workspace: Path) -> None:
        dataset = bw.open_dataset(_NAME, "train", workspace)
        expected = list(loader := bw.create_loader(dataset, 2))
        assert len(expected) == len(loader) > 1
        first, rest = bw.create_loader(dataset, 2), bw.create_loader(dataset, 2, num_workers=2)
        head = next(iter(first))
        rest.load_state_dict(first.state_dict())
        for batch, wanted in zip([head, *rest], expected, strict=True):
            assert batch["ids"] == wanted["ids"]
            torch.testing.assert_close(_tensors(batch), _tensors(wanted), rtol=0, atol=0)

    def test_the_dataset_pickles_small_and_has_filler(self, workspace: Path) -> None:
        dataset = bw.open_dataset(_NAME, "train", workspace)
        assert len(set(dataset.ids)) == len(dataset)
        assert dataset.weights is not None and math.isclose(dataset.weights.sum(), 1)
        pickled = pickle.dumps(dataset)
        assert len(pickled) < 2000
        torch.testing.assert_close(_tensors(pickle.loads(pickled)[0]), _tensors(dataset[0]))
        assert _tensors(dataset.collate([dataset.as_filler(dataset[0])]))

    def test_it_previews_reports_and_exports(self, context: Context, tmp_path: Path) -> None:
        assert bw.open_dataset(_NAME, "train", context.workspace.root).preview(0)
        assert set(kind_of(context).histograms) <= set(context.table())
        for table in kind_of(context).report_tables(Built(context.workspace, _NAME)):
            if isinstance(table, Table):
                assert all(len(row) == len(table.header) for row in table.rows)
        written = export_dataset(context, tmp_path / "export", None)
        assert sum(name.startswith("train.") for name in written) == 2

    def test_training_imports_no_pipeline_tool(self, workspace: Path) -> None:
        command = [sys.executable, "-c", _TRAINING_SCRIPT, str(workspace)]
        assert subprocess.run(command, capture_output=True, check=True).stdout.strip() == b""


def _breaking(rule: Constraint, sound: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Copies of a sound row that are just outside each bound, or lack the value."""
    row = {**sound, **dict([rule.when] if rule.when else [])}
    if rule.equals:
        yield {**row, rule.column: 1, rule.equals: 2}
    for bound, step in ((rule.min, -1), (rule.max, 1)):
        if bound is not None:
            yield {**row, rule.column: bound + step}
            yield {**row, rule.column: math.nan}


def _tensors(batch: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    return {key: value for key, value in batch.items() if isinstance(value, torch.Tensor)}
