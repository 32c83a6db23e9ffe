"""Runs the validator on samples that are numbers, of which those within 1 are near copies."""

from types import SimpleNamespace

import numpy as np

from batchwright.findings import COMMON_CODES
from batchwright.samples import Measurement, Sample
from batchwright.settings import Settings, parse
from batchwright.similarity.comparing import Comparison
from batchwright.similarity.search import find_matches, keyed_band
from batchwright.validation.validator import Validator


def find_numbers(signed):
    numbers = np.array([float(signature) for signature in signed])

    def verify(pairs):
        gaps = np.ptp(numbers[pairs], axis=1)
        return np.where(gaps <= 1, 1 - gaps / 10, np.nan)

    band = keyed_band((numbers * 1000).astype(int), tie_bits=62)
    for first, second, closeness in find_matches([band], verify, signed.sides, 2):
        yield signed.link(first, second, "nearly the number of", closeness)


def validate(numbers, columns=None, origin=None, **settings):
    """`numbers` are by id. An id such as `test/a` gives its sample a split."""
    samples = [
        Sample(name, split=name.rpartition("/")[0] or None, origin=origin, digest=name)
        for name in numbers
    ]
    for name, values in (columns or {}).items():
        for sample, value in zip(samples, values, strict=True):
            sample.columns[name] = value

    def measure(row, sample):
        return Measurement({}, signatures={"number": str(numbers[sample.id]).encode()})

    warnings = []
    table, findings, verdict, links = Validator(
        settings=parse(Settings, {"kind": "numbers", "source": ".", **settings}),
        codes={code.name: code for code in COMMON_CODES},
        constraints=list,
        relate=lambda sketches: (),
        warn=warnings.append,
        comparisons=[Comparison("numbers", "Close numbers", "number", find_numbers)],
    ).validate(samples, measure)
    return SimpleNamespace(
        table=table.set_index("id"),
        found=lambda code: dict(findings[findings["code"] == code][["id", "message"]].to_numpy()),
        verdict=verdict,
        warnings=" ".join(warnings),
        links=links,
    )


def apart(names):
    return {name: 10 * place for place, name in enumerate(names)}
