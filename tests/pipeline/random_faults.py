"""Drives a built workspace through seeded edits and faults, and checks every outcome.

    python -m tests.pipeline.random_faults FOLDER --steps 12 --seed 1

After a fault, a run either fails and says why, or leaves the bytes of a cold build. One undisturbed
run always gets there. The workspace lies on a small file system of its own, which the test fills.
The seed fixes the edits and faults, but not the instant at which a kill lands.
"""

import argparse
import hashlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
from ruamel.yaml import YAML

import batchwright as bw
from batchwright.stages import STAGES
from batchwright.testing import artifact_hashes, build, configure
from tests.pipeline.quick_runs import in_fork, quick_runs, status_of
from tests.pipeline.real_sources import POOL, WRITERS, remove_sample, settings_of
from tests.support.commands import call, on_own_disk

CACHES = ("copy", "hardlink", "symlink")
DURING_A_RUN = ("kill_stage", "kill_worker", "kill_run", "fill_disk")
AT_REST = ("flip_artifact", "flip_dvc_cache", "flip_own_cache")


class Scenario:
    def __init__(self, folder, start_run, kind, cache, rng):
        self.folder, self.root, self.start_run = folder, Path.cwd(), start_run
        self.kind, self.rng, self.tally = kind, rng, Counter()
        self.history, self.cold, self.faults = [], {}, []
        subprocess.run(["find", ".", "-mindepth", "1", "-delete"], check=True)
        call(self.root, "batchwright", "init")
        call(self.root, "dvc", "config", "cache.type", cache)
        (self.root / "raw").mkdir()
        self.become(frozenset(range(10)), 0)
        self.expect_success(*self.run())

    def become(self, samples, variant):
        before = self.history[-1][0] if self.history else frozenset()
        for number in before - samples:
            remove_sample(self.root / "raw", number)
        for number in samples - before:
            WRITERS[self.kind](self.root / "raw", number)
        configure(self.root, "d", **settings_of(self.kind, variant))
        self.history.append((samples, variant))

    def edit(self, how):
        samples, variant = self.history[-1]
        unseen = set(range(POOL)).difference(*(earlier for earlier, _ in self.history))
        others = [state for state in self.history if state != self.history[-1]]
        if how == "remove" and len(samples) > 8:
            samples -= {self.rng.choice(sorted(samples))}
        elif how == "setting":
            variant = (variant + self.rng.choice((1, 2))) % 3
        elif how == "undo" and others:
            samples, variant = self.rng.choice(others)
        elif how != "none":
            samples |= {self.rng.choice(sorted(unseen or set(range(POOL)) - samples))}
        self.become(samples, variant)

    def step(self):
        """One or two faults, each after an edit, and then an undisturbed run if need be."""
        done = []
        for _ in range(self.rng.choice((1, 1, 2))):
            self.faults = self.faults or self.rng.sample(DURING_A_RUN + AT_REST, 7)
            fault = self.faults.pop()
            edits = ["add"] if fault == "kill_worker" else ["add", "remove", "setting", "undo"]
            self.edit(edit := self.rng.choice(edits + ["none"] * 4 * (fault in AT_REST)))
            if fault in AT_REST:
                where, (status, output) = self.flip(fault), self.run()
                self.expect_success(status, output)
            else:
                where, status = self.disturbed_run(fault)
            self.tally[fault if where else f"{fault}_too_late"] += 1
            done.append(f"{edit}, {fault} at {where}: status {status}")
        if status:
            self.tally["undisturbed_runs"] += 1
            self.expect_success(*self.run())
        self.tally["steps"] += 1
        return "; ".join(done)

    def run(self, disturb=lambda pid, begun: None):
        log = self.folder / "log"
        offset = log.stat().st_size
        pid, begun = self.start_run()
        with begun:
            disturb(pid, begun)
            status = status_of(pid)
        return status, log.read_bytes()[offset:].decode(errors="replace")

    def disturbed_run(self, fault):
        wanted = self.rng.choice(STAGES[:2] + STAGES)
        delay, chance, hit = self.rng.uniform(0, 0.4), random.Random(self.rng.random()), []

        def disturb(pid, begun):
            for stage in map(str.strip, begun):
                if hit or STAGES.index(stage) < STAGES.index(wanted) * (fault != "kill_worker"):
                    continue
                if fault != "kill_worker" or stage == "validate":
                    time.sleep(delay * (fault in ("kill_run", "fill_disk")))
                    if getattr(self, fault)(pid, chance):
                        hit.append(stage)

        status, output = self.run(disturb)
        (self.root.parent / "filler").unlink(missing_ok=True)
        if status == 0:
            self.expect_success(status, output)
        elif (fault, status) != ("kill_run", -signal.SIGKILL):
            assert fault == "fill_disk" and status == 1 and "Traceback" not in output, output
            assert re.search("The disk is full|The shards need", output), output
        return hit[0] if hit else None, status

    def kill_run(self, pid, rng):
        rng.choice((os.kill, os.killpg))(pid, signal.SIGKILL)
        return True

    def kill_stage(self, pid, rng):
        """Its command, or the fork that does its work."""
        word = rng.choice(("batchwright-stage", "serve_stages"))
        return self.kill_first(pid, word, rng.uniform(0, 0.1), is_fork=word == "serve_stages")

    def kill_worker(self, pid, rng):
        return self.kill_first(pid, "multiprocessing.forkserver", 0, is_fork=True)

    def kill_first(self, pid, word, delay, is_fork):
        deadline, run = time.monotonic() + 60, psutil.Process(pid)
        while time.monotonic() < deadline and run.status() != psutil.STATUS_ZOMBIE:
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    words = process.cmdline()
                    if word in " ".join(words) and is_fork == (words == process.parent().cmdline()):
                        time.sleep(delay)
                        if process.status() != psutil.STATUS_ZOMBIE:
                            process.kill()
                            return True
            time.sleep(0.03)
        return False

    def fill_disk(self, pid, rng):
        room = rng.choice((0, 0, 8, 32, 128)) << 10
        with suppress(OSError), (self.root.parent / "filler").open("wb") as file:
            os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(self.root).free - room)
            return True

    def flip(self, fault):
        """One bit, with or without a trace in the file's modification time."""
        if fault == "flip_artifact":
            paths = self.root.glob("data/built/d/**/*")
        elif fault == "flip_own_cache":
            paths = self.root.glob(".batchwright/cache/*.sqlite")
        else:
            everything = self.root.glob(".dvc/cache/**/*")
            paths = [*everything, *self.recorded_entries() * 3]
        path = self.rng.choice(sorted(p for p in paths if p.is_file() and p.stat().st_size))
        status, content = path.stat(), path.read_bytes()
        # Much of a database or an array is zeros that nothing reads.
        place = self.rng.choice([n for n, byte in enumerate(content) if byte] or [0])
        path.chmod(0o644)
        with path.open("r+b") as file:
            file.seek(place)
            file.write(bytes([content[place] ^ 1 << self.rng.randrange(8)]))
        path.chmod(status.st_mode)
        if self.rng.random() < 0.7:
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        return f"byte {place} of {path.relative_to(self.root)}"

    def recorded_entries(self):
        def entry(md5):
            return self.root / ".dvc/cache/files/md5" / md5[:2] / md5[2:]

        stages = YAML(typ="safe").load(self.root / "dvc.lock")["stages"].values()
        entries = [entry(out["md5"]) for stage in stages for out in stage["outs"]]
        for listing in [path for path in entries if path.suffix == ".dir"]:
            with suppress(OSError, ValueError, KeyError):
                entries += [entry(file["md5"]) for file in json.loads(listing.read_bytes())]
        return entries

    def expect_success(self, status, output):
        assert status == 0 and "Traceback" not in output, output
        found, expected = artifact_hashes(self.root, "d"), self.cold_build()
        assert found == expected, (set(found.items()) ^ set(expected.items()), output)
        assert bw.open_dataset("d", "train", self.root)[0]
        # What `dvc push` would send is sound, and is what the workspace holds.
        sent = {hashlib.md5(p.read_bytes()).hexdigest(): p for p in self.recorded_entries()}
        assert all(md5 == path.parent.name + path.stem for md5, path in sent.items()), output
        held = (self.root / "data/built/d" / name for name in found)
        assert {hashlib.md5(path.read_bytes()).hexdigest() for path in held} <= sent.keys(), output

    def cold_build(self):
        if (state := self.history[-1]) not in self.cold:
            shutil.rmtree(cold := self.folder / "cold", ignore_errors=True)
            shutil.copytree(self.root / "raw", cold / "raw")
            pid = in_fork(lambda: not build(cold, "d", **settings_of(self.kind, state[1])))
            assert status_of(pid) == 0, (self.folder / "log").read_text()[-3000:]
            self.cold[state] = artifact_hashes(cold, "d")
        return self.cold[state]


def main(folder, steps, seed, kinds, caches):
    (root := folder / "disk" / "w").mkdir()
    os.chdir(root)
    os.environ["BATCHWRIGHT_WORKERS"] = "1"
    os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    tally = Counter()
    with quick_runs(folder) as start_run:
        for kind, cache in ((kind, cache) for cache in caches for kind in kinds):
            rng = random.Random(f"{seed} {kind} {cache}")
            scenario = Scenario(folder, start_run, kind, cache, rng)
            for number in range(steps):
                print(f"{kind}, {cache}, step {number}: {scenario.step()}", flush=True)
            tally += scenario.tally
    print(json.dumps(tally, sort_keys=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("--steps", type=int, default=12, help="for each kind and type of cache")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kinds", nargs="+", choices=WRITERS, default=list(WRITERS))
    parser.add_argument("--caches", nargs="+", choices=CACHES, default=CACHES)
    arguments = parser.parse_args()
    if not (disk := arguments.folder / "disk").is_mount():
        command = on_own_disk(disk, 64 << 20, *sys.orig_argv)
        os.execvp(command[0], command)
    sys.excepthook = lambda *error: sys.stdout.writelines(traceback.format_exception(*error))
    main(**vars(arguments))
