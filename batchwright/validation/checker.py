"""Has Great Expectations check one chunk of the sample table, in this process or in a worker."""

import gc
import json
import logging
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from batchwright import terminal
from batchwright.errors import MachineError, UsageError, unknown
from batchwright.registry import kind_module
from batchwright.validation.chunked_table import CHUNK_ROWS, CHUNKS_AT_ONCE
from batchwright.work.parallel import CHUNK_BYTES, Job, Runner, Workload

# Asking for ids instead of row numbers makes Great Expectations over ten times slower.
_RESULT_FORMAT = {"result_format": "COMPLETE", "return_unexpected_index_query": False}


class Check(NamedTuple):
    frame: pd.DataFrame
    """Its index holds the rows' numbers."""
    expectation: str
    kwargs: dict[str, Any]

    @property
    def is_worth_freeing(self) -> bool:
        """Whole columns of a large table are. Those of a chunk are replaced by the next chunk's."""
        return len(self.frame) > CHUNKS_AT_ONCE * CHUNK_ROWS


class Checked(NamedTuple):
    success: bool
    failing: np.ndarray
    judged: int
    """The rows that the expectation did not pass over as missing."""
    unexpected: int
    observed: Any


Checker = Callable[[Iterable[Check]], Iterator[Checked]]


def check_here(checks: Iterable[Check]) -> Iterator[Checked]:
    return map(_checked, checks)


@contextmanager
def checking_in_workers(workload: Workload) -> Iterator[Checker]:
    def check(checks: Iterable[Check]) -> Iterator[Checked]:
        calls = (partial(_checked_in_a_worker, workload.kind, one) for one in checks)
        for done in runner.run(Job(None, call, nbytes=CHUNK_BYTES) for call in calls):
            for job in done:
                if not isinstance(job.outcome, Checked):
                    raise MachineError("Great Expectations crashed its worker. Run again.")
                yield job.outcome

    # The limit on time is for decoding a sample.
    with Runner[None](replace(workload, seconds=0)) as runner:
        yield check


@contextmanager
def quiet() -> Iterator[None]:
    """Keeps Great Expectations from reporting usage, and from writing to the terminal."""
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    with warnings.catch_warnings():
        if not terminal.verbose():
            warnings.simplefilter("ignore")
            logging.getLogger("great_expectations").setLevel(logging.CRITICAL)
        yield


def plain(value: Any) -> Any:
    """As JSON holds it, with null for what is not a finite number."""
    text = json.dumps(value, default=lambda other: getattr(other, "tolist", other.__str__)())
    return json.loads(text, parse_constant=lambda _: None)


def _checked_in_a_worker(kind: str | None, check: Check) -> Checked:
    import_module("batchwright.validation.preloading")
    if kind:
        kind_module(kind)  # It may register expectations of its own.
    checked = _checked(check)
    if check.is_worth_freeing:
        gc.collect()
    return checked


def _checked(check: Check) -> Checked:
    with quiet():
        batch = _batch_definition().get_batch({"dataframe": check.frame})
        outcome = batch.validate(_expectation(*check[1:]), result_format=_RESULT_FORMAT)
    if check.is_worth_freeing:
        _batch_definition.cache_clear()  # Its context keeps every column that it has computed.
    info, result = outcome.exception_info or {}, outcome.result
    for problem in (info, *info.values()):
        if hasattr(problem, "get") and problem.get("raised_exception"):
            raise UsageError(
                f"{check.expectation} could not run: {problem['exception_message']}. Check that "
                "its arguments suit the column's type."
            )
    return Checked(
        bool(outcome.success),
        np.sort(np.array(result.get("unexpected_index_list") or (), np.int64)),
        (result.get("element_count") or 0) - (result.get("missing_count") or 0),
        result.get("unexpected_count") or 0,
        plain(result.get("observed_value")),
    )


@cache
def _batch_definition() -> Any:
    import great_expectations as gx
    from great_expectations.data_context.types.base import ProgressBarsConfig

    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    asset = context.data_sources.add_pandas("measurements").add_dataframe_asset("samples")
    return asset.add_batch_definition_whole_dataframe("all")


def _expectation(name: str, kwargs: dict[str, Any]) -> Any:
    from great_expectations.expectations import registry

    if name not in (names := registry.list_registered_expectation_implementations()):
        raise unknown("expectation", name, sorted(names))
    implementation = registry.get_expectation_impl(name)
    for key in kwargs:
        if key not in implementation.__fields__:
            raise unknown(f"argument of {name}", key, implementation.__fields__)
    try:
        return implementation(**kwargs)
    except (ValueError, TypeError) as error:
        raise UsageError(f"{name} has wrong arguments: {' '.join(str(error).split())}") from None
