"""The run's pool behaves as a stage's own workers would, and Great Expectations judges in it."""

import os
import sys
import time
from contextlib import closing
from functools import partial
from multiprocessing import Pipe
from pathlib import Path
from threading import Thread

import psutil
import pytest

from batchwright.errors import UsageError
from batchwright.work import pool_keeper
from batchwright.work.guarded import LocalWorkers
from batchwright.work.shared_pool import POOL_VARIABLE, BorrowedPool
from batchwright.workspace.params import check_name
from tests.support.commands import call, eventually, new_workspace

_VALIDATE = """
import sys
from batchwright.tasks.stage_process import run_here
from batchwright.validation import chunked_table

chunked_table.CHUNK_ROWS, chunked_table.CHUNKS_AT_ONCE = int(sys.argv[1]), 1
assert not run_here(["manifest", "t"], 0) and not run_here(["validate", "t"], 0)
print("great_expectations" in sys.modules)
"""


@pytest.fixture
def borrowed(forking, monkeypatch):
    monkeypatch.setenv(POOL_VARIABLE, forking[POOL_VARIABLE])
    return lambda limit=60: closing(LocalWorkers(1, limit, BorrowedPool.of_the_run(1)))


class Unpicklable(Exception):
    def __init__(self, cause, code):
        super().__init__(cause)


def fail_oddly():
    raise Unpicklable("its real cause", 7)


def outcomes(workers, *calls):
    return workers.result(calls, workers.submit(calls)).outcomes


def test_the_same_worker_takes_on_each_borrowers_folder_and_environment(
    borrowed, monkeypatch, tmp_path
):
    calls = os.getpid, Path.cwd, partial(os.getenv, "A_BORROWERS_OWN")
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path)
        patch.setenv("A_BORROWERS_OWN", "yes")
        with borrowed() as workers:
            worker, *first = outcomes(workers, *calls)
    assert first == [tmp_path, "yes"]
    with borrowed() as workers:
        assert outcomes(workers, *calls) == [worker, Path.cwd(), None]


def test_errors_crashes_and_hangs_reach_the_borrower(borrowed):
    with borrowed(limit=1) as workers:
        with pytest.raises(UsageError, match="name"):
            outcomes(workers, partial(check_name, "no name"))
        with pytest.raises(RuntimeError, match="Unpicklable: its real cause"):
            outcomes(workers, fail_oddly)
        calls = partial(os._exit, 3), partial(abs, -2), partial(time.sleep, 60)
        crashed, sound, hung = outcomes(workers, *calls)
    assert (crashed.code, sound, hung.code) == ("decoder_crashed", 2, "decoder_hung")


def test_a_second_borrower_does_not_wait_and_unfinished_work_is_ended(borrowed):
    with borrowed(limit=0) as first:
        (worker,) = outcomes(first, os.getpid)
        first.submit([partial(time.sleep, 3600)])
        with borrowed() as second:
            assert outcomes(second, os.getpid) != [worker]
    eventually(lambda: not psutil.pid_exists(worker))


def test_workers_are_replaced_only_after_a_long_loan(monkeypatch):
    def worker_of_a_loan(counted_as_long):
        monkeypatch.setattr(pool_keeper, "_LONG_LOAN_SECONDS", 0 if counted_as_long else 3600)
        ours, theirs = Pipe()
        Thread(target=keeper.lend, args=[theirs]).start()
        with closing(LocalWorkers(1, 60, BorrowedPool(ours, 1))) as workers:
            return outcomes(workers, os.getpid)[0]

    monkeypatch.setattr(pool_keeper, "FOR_MANY_STAGES", ())
    keeper = pool_keeper._Keeper()
    first, second, third = map(worker_of_a_loan, [False, True, True])
    assert first == second != third


def test_workers_judge_the_chunks_to_the_verdict_of_the_whole_table(forking, tmp_path):
    def validated(name, rows, **variables):
        root = new_workspace(tmp_path / name, validate={"expectations": rules, "max_rejected": 1})
        said = call(root, sys.executable, "-c", _VALIDATE, str(rows), **variables).stdout
        return said.strip(), (root / "data/built/t/validate/verdict.json").read_text()

    unmatched = {"column": "id", "regex": "1", "mostly": 0.9}
    rules = [
        {"type": "expect_column_values_to_not_match_regex", "kwargs": unmatched},
        {"type": "expect_column_values_to_be_unique", "kwargs": {"column": "id"}},
    ]
    judged_in_the_stage, whole = validated("whole", 1000)
    assert judged_in_the_stage == "True" and '"success": false' in whole
    assert validated("own", 5) == ("False", whole)
    assert validated("pooled", 5, **{POOL_VARIABLE: forking[POOL_VARIABLE]}) == ("False", whole)
