"""Real jobs of two processes, on gloo over loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.loading.support import Toy, recorded_examples, run
from tests.support import REPOSITORY

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

# Imports take most of a job's time, so torchrun makes them once and forks its ranks.
TORCHRUN = """
import gc
gc.disable()
{imports}
from torch.distributed.run import main
gc.freeze()
gc.enable()
main()
"""


@contextmanager
def job(folder, *arguments, ranks, imports=""):
    program = ["-m", "tests.loading.job"]
    if ranks > 1:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = ["--master-addr=127.0.0.1", f"--master-port={probe.getsockname()[1]}"]
        forking = ["--start-method=fork", "--run-path", f"--nproc-per-node={ranks}"]
        program = [
            "-c",
            TORCHRUN.format(imports=imports),
            *forking,
            *address,
            "tests/loading/job.py",
        ]
    name, *numbers = map(str, arguments)
    command = [sys.executable, *program, name, folder, *numbers]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "CUDA_VISIBLE_DEVICES": ""}
    environment["OMP_NUM_THREADS"] = "1"  # Torchrun would set it after torch has read it.
    process = subprocess.Popen(command, cwd=REPOSITORY, env=environment)
    try:
        yield process
    finally:
        if process.poll() is None:
            for member in [
                psutil.Process(process.pid),
                *psutil.Process(process.pid).children(True),
            ]:
                with suppress(psutil.NoSuchProcess):
                    member.send_signal(signal.SIGKILL)
        process.wait()


def logged(folder, name, rank):
    return list(map(json.loads, (folder / f"{name}.{rank}.jsonl").read_text().splitlines()))


def joined(first, second):
    return [a + b for a, b in zip(first, second, strict=True)]


def test_a_torchrun_job_killed_mid_epoch_resumes_as_one_process(tmp_path):
    with job(tmp_path, "plain", 15, 1, 8, ranks=2) as process:
        deadline = time.monotonic() + 300
        while len(list(tmp_path.glob("hung.*"))) < 2:
            assert process.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.1)
    assert process.returncode == -signal.SIGKILL
    with job(tmp_path, "plain", 15, 2, ranks=1) as process:
        assert process.wait(300) == 0
    head = joined(logged(tmp_path, "rows0", 0), logged(tmp_path, "rows0", 1))
    assert head + logged(tmp_path, "rows8", 0) == [rows for _, rows in run(Toy(), 15)[0]]


@pytest.fixture(scope="module")
def trained_on_two(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frameworks")
    imports = "from transformers import LlamaForCausalLM, Trainer"
    with job(folder, "frameworks", ranks=2, imports=imports) as process:
        assert process.wait(600) == 0
    return folder


@pytest.mark.parametrize(
    ("name", "until", "order"),
    [
        ("trainer", ["--steps", 20], {}),
        ("lightning", ["--steps", 20], {}),
        ("accelerate", ["--epochs", 3], {"size": 2, "batching": "packed", "pack_length": 15}),
    ],
)
def test_frameworks_shard_once_and_resume_on_fewer_ranks(name, until, order, trained_on_two):
    [first], [second] = (logged(trained_on_two, name, rank) for rank in range(2))
    with recorded_examples(Toy()) as run_example:
        rest = run_example(f"train_with_{name}", *until, "--out", trained_on_two / name).batches
    head, tail = joined(first, second), joined(rest[::2], rest[1::2])
    assert min(len(head), len(tail)) >= 7
    assert head + tail == [rows for _, rows in run(Toy(), len(head + tail), **order)[0]]
