"""Builds several datasets at the same time, each in a thread that waits for its stages."""

import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from contextlib import ExitStack
from contextvars import copy_context

from batchwright.dvc_adapter import Graph, Step, end_commands
from batchwright.tasks.forking import forking_process
from batchwright.terminal import PLAIN_VARIABLE

Forking = Mapping[str, str]
Pause = Callable[[float], None]


def run_in_lanes(
    graph: Graph,
    chains: Sequence[Sequence[Step]],
    run_step: Callable[[Step, Forking, Pause], None],
    forking: Forking,
    most: int,
) -> None:
    """Only the stages' commands overlap. The rest of `run_step` runs in one thread at a time."""
    waiting, stopped = deque(chains), threading.Event()
    with ExitStack() as stack:
        # A forking process serves one stage at a time.
        others = range(min(most, len(chains)) - 1)
        forkings = [forking, *(stack.enter_context(forking_process()) for _ in others)]
        turn = stack.enter_context(graph.taking_turns())

        def pause(seconds: float) -> None:
            with turn.given_up():
                if stopped.wait(seconds):
                    raise KeyboardInterrupt

        def lane(own: Forking) -> None:
            with turn:
                while waiting:
                    for step in waiting.popleft():
                        if stopped.is_set():
                            return
                        run_step(step, {**own, PLAIN_VARIABLE: "1"}, pause)

        threads = stack.enter_context(ThreadPoolExecutor(len(forkings)))
        lanes = [threads.submit(copy_context().run, lane, own) for own in forkings]
        try:
            for ended in as_completed(lanes):
                ended.result()
        finally:
            stopped.set()
            while wait(lanes, timeout=0.2).not_done:
                end_commands()
