"""Run trials in worker processes, so that one which aborts its process is only a failure."""

import argparse
import collections
import faulthandler
import importlib
import logging
import math
import multiprocessing
import os
import random
import sys
import time
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

# Compiled programs hold memory maps, of which a process may have only so many.
TRIALS_PER_PROCESS = 200
SLOW, HUNG = 8, 240  # seconds, past which a trial is named, and past which it has failed


def _set_up():
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")  # XLA warns of every slow resharding
    importlib.import_module("environment")
    warnings.simplefilter("ignore")  # jax2onnx imports much that is deprecated
    logging.disable(logging.WARNING)


def _attempt(trial):
    from hunt.checking import check

    faulthandler.dump_traceback_later(HUNG, exit=True)
    try:
        start, outcome = time.perf_counter(), "passed" if check(trial) else "refused for ONNX"
        if (seconds := time.perf_counter() - start) > SLOW:
            print(f"# Seed {trial.seed}, {trial.name}, passed in {seconds:.0f} s.", flush=True)
        return outcome, ""
    except Exception as error:
        where = traceback.extract_tb(error.__traceback__)
        ours = [f"{f.filename}:{f.lineno}" for f in where if "site-packages" not in f.filename]
        return "failed", f"{ours[-1]}: {type(error).__name__}: {' '.join(str(error).split())[:400]}"


def _lane(trials):
    """The outcome of each trial that this lane takes from the shared queue."""
    outcomes, spawn = [], multiprocessing.get_context("spawn")
    while trials:
        with ProcessPoolExecutor(1, spawn, _set_up) as worker:
            for _ in range(TRIALS_PER_PROCESS):
                try:
                    trial = trials.popleft()
                    outcome, cause = worker.submit(_attempt, trial).result()
                except IndexError:
                    break
                except BrokenProcessPool:
                    outcome, cause = "aborted", "The process aborted, or hung."
                outcomes.append((trial, outcome))
                if cause:
                    print(f"# {cause}\ncheck({trial!r})\n", flush=True)
                if outcome == "aborted":
                    break
    return outcomes


def _failures():
    from hunt.trial import Random, Trial

    names = {"Random": Random, "Trial": Trial, "inf": math.inf, "nan": math.nan}
    lines = Path(__file__).with_name("failures.txt").read_text().splitlines()
    return [eval(line, names) for line in lines if not line.startswith("#")]


def main():
    parser = argparse.ArgumentParser("python -m hunt", description=__doc__)
    parser.add_argument("--first", type=int, default=random.randrange(10**9), help="seed")
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--replay", action="store_true", help="run every past failure instead")
    parser.add_argument("--where", default="True", help="a condition on each trial, t, to run it")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    options = parser.parse_args()
    _set_up()
    from hunt.drawing import draw

    seeds = range(options.first, options.first + options.count)
    trials = _failures() if options.replay else map(draw, seeds)
    trials = collections.deque(t for t in trials if eval(options.where, {"t": t}))
    print("# Past failures." if options.replay else f"# Seeds {seeds[0]} to {seeds[-1]}.")
    print("# To repeat a failure, run its line after these.")
    print("import environment\nfrom math import inf, nan\nfrom hunt.checking import check")
    print("from hunt.trial import Random, Trial\n", flush=True)
    with ThreadPoolExecutor(options.workers) as lanes:
        results = [r for lane in lanes.map(_lane, [trials] * options.workers) for r in lane]
    tally = collections.Counter(outcome for _, outcome in results)
    sharded = sum(trial.sharding is not None for trial, _ in results)
    converted = sum(t.program == "onnx" and outcome == "passed" for t, outcome in results)
    print(f"# {sharded} sharded, {converted} converted, {tally['refused for ONNX']} refused for it")
    failed = tally["failed"] + tally["aborted"]
    print(f"{len(results) - failed} passed, {failed} failed")
    sys.exit(failed > 0)
