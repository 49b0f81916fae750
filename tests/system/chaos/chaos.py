"""Kills, freezes or stops seq2seq at random moments, and checks that every run resumes to the unbroken run's bits.

The seed fixes each run's fault, phase and rank counts. Where exactly the fault lands is up to the scheduler.
"""

import argparse
import os
import random
import statistics
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from trial import FAULTS, PHASES, Bench, Broken, Job, Plan, require, run

PROMISES = {
    "hang": "hangs",
    "leftover": "leftovers",
    "report": "wrong statuses or reports",
    "resume": "wrong resumes",
    "bits": "models that differ",
    "aim": "faults that never landed",
}


def write_data(path):
    """About 60 training pairs, so that a run crosses an epoch's short last step."""
    rng = random.Random(0)
    words = {"".join(rng.choices("abcdefgh", k=rng.randint(2, 5))) for _ in range(70)}
    path.write_text("".join(f"{word}\t{word[::-1]}\n" for word in sorted(words)))


def attempt(bench, plan):
    try:
        return run(bench, plan)
    except Broken as broken:
        return broken


def summarise(results):
    print(f"\n{'runs that passed':18}", *(f"{phase:>10}" for phase in PHASES), "  seconds to the end: median, longest")
    for fault in FAULTS:
        passed = [(plan.phase, result[1]) for plan, result in results if plan.fault == fault and type(result) is tuple]
        counts, times = Counter(phase for phase, _ in passed), [seconds for _, seconds in passed]
        timing = f"  {statistics.median(times):.2f}, {max(times):.2f}" if times else ""
        print(f"{fault:18}", *(f"{counts[phase]:10}" for phase in PHASES), timing)
    broken = Counter(result.args[0] for _, result in results if isinstance(result, Broken))
    print(f"{len(results)} runs:", ", ".join(f"{broken[promise]} {noun}" for promise, noun in PROMISES.items()))
    return 1 if broken else 0


def main():
    parser = argparse.ArgumentParser(prog="./run chaos", description=__doc__)
    parser.add_argument("--program", type=Path, default="build/examples/seq2seq")
    parser.add_argument("--runs", type=int, default=200, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="default: %(default)s")
    parser.add_argument("--first", type=int, default=0, help="the number of the first run, to repeat one")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="runs at once")
    options = parser.parse_args()
    if options.runs < 1 or options.jobs < 1:
        parser.error("--runs and --jobs must be at least 1")

    with tempfile.TemporaryDirectory(prefix="accel-chaos-") as name:
        folder = Path(name, "unbroken")
        folder.mkdir()
        bench = Bench(options.program.resolve(), Path(name, "words.tsv"), folder / "out")
        write_data(bench.data)
        with Job(bench, folder, ranks=1) as job:
            require(job.end() == 0, "report", "the unbroken run failed")
        indices = range(options.first, options.first + options.runs)
        plans = [Plan.draw(options.seed, index) for index in indices]
        results = []
        with ProcessPoolExecutor(options.jobs) as pool:
            for index, plan, result in zip(indices, plans, pool.map(partial(attempt, bench), plans), strict=True):
                verdict = f"FAILED: {result.args[1]}" if isinstance(result, Broken) else f"resumed from {result[0]}"
                print(f"run {index}: {plan}: {verdict}", flush=True)
                results.append((plan, result))
    return summarise(results)


if __name__ == "__main__":
    sys.exit(main())
