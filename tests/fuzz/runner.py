"""Runs a fuzzer's seeds in worker processes, and outlives those that crash or hang."""

import faulthandler
import gc
import multiprocessing
import signal
import time
import traceback
from collections import Counter
from multiprocessing.connection import wait

from guardcache._jit import handler

HANG_SECONDS = 600
PROGRESS_SECONDS = 30


def work(check, seeds, pipe):
    handler._RAISE_INTERNAL_ERRORS = True
    faulthandler.enable()
    faulthandler.register(signal.SIGALRM, chain=True)  # shows where it hung, and ends the worker
    gc.freeze()
    for seed in seeds:
        signal.alarm(HANG_SECONDS)
        try:
            pipe.send(check(seed))
        except Exception:
            pipe.send(traceback.format_exc())


def outcomes(check, seeds, jobs):
    """Yield each seed with its counts, or with a text that says how it failed."""
    context, workers = multiprocessing.get_context("spawn"), {}

    def start(share):
        if share:
            reader, writer = context.Pipe(duplex=False)
            process = context.Process(target=work, args=(check, share, writer), daemon=True)
            process.start()
            writer.close()
            workers[reader] = process, share

    for job in range(jobs):
        start(seeds[job::jobs])
    while workers:
        for reader in wait(list(workers)):
            process, share = workers.pop(reader)
            try:
                outcome = reader.recv()
            except EOFError:
                process.join()
                outcome = f"the interpreter crashed or hung (exit code {process.exitcode})"
                start(share[1:])
            else:
                if share[1:]:
                    workers[reader] = process, share[1:]
                else:
                    process.join()
            yield share[0], outcome


def run(check, seeds, jobs):
    """Print progress and each failure, and return the seeds that failed."""
    counts, failed = Counter(), []
    started = reported = time.monotonic()
    for done, (seed, outcome) in enumerate(outcomes(check, seeds, jobs), 1):
        if isinstance(outcome, str):
            failed.append(seed)
            print(f"FAILED seed {seed}: {outcome}", flush=True)
        else:
            counts += outcome
        if done == len(seeds) or time.monotonic() - reported > PROGRESS_SECONDS:
            reported = time.monotonic()
            totals = "".join(f", {count:,} {name}" for name, count in sorted(counts.items()))
            progress = f"{done:,} of {len(seeds):,} seeds in {reported - started:.0f} s"
            print(f"{progress}: {len(failed)} failed{totals}", flush=True)
    return sorted(failed)


def count_all(check, seeds):
    """For the quick slices: run in this process, and stop at the first failure."""
    counts = Counter()
    for seed in seeds:
        try:
            counts += check(seed)
        except Exception as error:
            error.add_note(f"the seed is {seed}")
            raise
    return counts
