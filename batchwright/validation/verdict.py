"""Decides whether a dataset passes, and sums up why."""

from collections import Counter

import numpy as np
import pandas as pd

from batchwright.findings import Severity
from batchwright.store.documents import Verdict
from batchwright.validation.ledger import Ledger
from batchwright.validation.sides import MIXED, NAMES, TRAIN
from batchwright.validation.splitting import Placed


class _Counts:
    """By code."""

    def __init__(self, ledger: Ledger) -> None:
        self.samples: Counter[str] = Counter()
        self.severities: dict[str, Severity] = {}
        self.rejected: Counter[str] = Counter()
        self.examples: dict[str, pd.Series] = {}
        """The first rejection, in the order of the samples."""
        for findings in ledger.findings():
            each = findings.drop_duplicates(["row", "code"])
            self.samples.update(each["code"].tolist())
            for _, one in each.drop_duplicates("code").iterrows():
                self.severities.setdefault(one["code"], one["severity"])
            first = findings[findings["severity"] == "reject"].drop_duplicates("row")
            self.rejected.update(first["code"].tolist())
            for _, one in first.drop_duplicates("code").iterrows():
                self.examples.setdefault(one["code"], one)


def verdict_of(name: str | None, placed: Placed, ledger: Ledger, max_rejected: float) -> Verdict:
    """`name` is the dataset's, if it is in a workspace."""
    see = f" `batchwright rejects {name}` lists them all." if name else ""
    counts, codes, read = _Counts(ledger), ledger.codes, len(ledger.accepted)
    causes = {code: n for code, n in sorted(counts.rejected.items()) if codes[code].counted}
    rejected, counted = counts.rejected.total(), sum(causes.values())
    judged = read - (rejected - counted)
    in_split = [int((placed.splits == split).sum()) for split in range(len(NAMES))]
    failures = []
    if judged and counted / judged > max_rejected:
        example = counts.examples[commonest := max(causes, key=causes.__getitem__)]
        failures.append(
            f"{counted:,} of {judged:,} samples were rejected ({counted / judged:.1%}), "
            f"and validate.max_rejected is {max_rejected:g}. The commonest cause is {commonest} "
            f"({causes[commonest]:,}), as in {example['id']}: {example['message']} "
            f"Mend the rejected samples, or raise validate.max_rejected.{see}"
        )
    elif rejected == read:
        example = next(iter(counts.examples.values()))
        failures.append(
            f"Nothing is left to train on: every sample was rejected, the first as "
            f"{example['code']}: {example['message']}{see}"
        )
    elif name and not (in_split[TRAIN] or in_split[MIXED]):
        failures.append(
            "Nothing is left to train on: every accepted sample is held out. Point `source` at "
            "data that has a training split."
        )
    sizes = np.bincount(placed.groups[placed.groups >= 0])
    return {
        "failures": failures,
        "read": read,
        "accepted": read - rejected,
        "rejected": rejected,
        "rejected_uncounted": rejected - counted,
        "max_rejected": max_rejected,
        "splits": {split: n for split, n in zip(NAMES, in_split, strict=True) if n},
        "groups": {"count": int((sizes > 0).sum()), "of_several": int((sizes > 1).sum())},
        "codes": {
            code: {
                "severity": counts.severities[code],
                "samples": samples,
                "meaning": codes[code].meaning,
            }
            for code, samples in sorted(counts.samples.items())
        },
        "expectations": [],
        "comparisons": [],
    }
