"""Runs the validator on a folder, for a dataset with no workspace."""

from collections.abc import Sequence
from dataclasses import replace

from batchwright import terminal
from batchwright.errors import BatchwrightError
from batchwright.kinds.change import checks
from batchwright.kinds.change.duplicates import comparisons, relate
from batchwright.kinds.change.kind import KIND
from batchwright.kinds.change.layouts.listing import SceneFiles
from batchwright.kinds.change.measure import measure
from batchwright.kinds.change.scenes.scene import Measured
from batchwright.kinds.change.scenes.spec import SceneSpec
from batchwright.samples import Accepted, Measurement, Sample
from batchwright.validation.validator import Validator, at_once


def judge_scenes(
    samples: Sequence[Sample], listing: SceneFiles
) -> tuple[list[Accepted[SceneSpec, Measured]], list[dict[str, str]]]:
    """The accepted scenes, and each rejection. Raises if the dataset fails."""
    settings, codes = listing.settings, KIND.all_codes()
    measured: dict[int, Measurement] = {}

    def measure_and_keep(row: int, sample: Sample) -> Measurement:
        measurement = measure(sample, listing.root, settings)
        measured[row] = replace(measurement, signatures={})
        return measurement

    table, findings, verdict, _ = Validator(
        settings=settings,
        codes=codes,
        constraints=lambda: checks.constraints(settings),
        compare=lambda table: checks.compare(table, settings),
        relate=at_once(lambda sketches: relate(sketches, settings.split.footprints)),
        comparisons=comparisons(settings.split.footprints),
        review=lambda table: checks.review(table, settings, listing.warn),
        warn=listing.warn,
    ).validate(samples, measure_and_keep)
    if verdict["failures"]:
        raise BatchwrightError(" ".join(verdict["failures"]))
    for (code, severity), same in findings.groupby(["code", "severity"]):
        if code != "excluded":
            listing.warn(
                f"{terminal.counted(same['row'].nunique(), 'scene')} "
                f"{'rejected' if severity == 'reject' else 'kept'} with {code}, such as "
                f"{same['id'].iloc[0]}: {same['message'].iloc[0]}"
            )
    splits, rejected = table["split"].dropna(), table[table["status"] == "rejected"]
    accepted = [Accepted(row, splits[row], samples[row], measured[row]) for row in splits.index]
    return accepted, [
        {"id": name, "code": code, "message": message}
        for name, code, message in rejected[["id", "code", "message"]].itertuples(index=False)
    ]
