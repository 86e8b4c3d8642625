"""How often `diagnose` cries misfit on data from the model, and how often it finds a real one."""

import sys
from itertools import repeat

import numpy as np

from benchmarks.report import all_cores, report, table
from tests.false_alarms import DESIGNS, FAULTS, count_detections, count_false_alarms


def main(repeats=60):
    rng = np.random.default_rng(0)
    with all_cores() as pool:
        alarms = pool.map(count_false_alarms, DESIGNS, repeat(repeats), rng.spawn(len(DESIGNS)))
        hits = pool.map(count_detections, FAULTS, repeat(repeats // 2), rng.spawn(len(FAULTS)))
    alarms, hits = list(alarms), list(hits)
    rate = sum(row["With a misfit"] for row in alarms) / (repeats * len(alarms))
    report(
        "false_alarms",
        "Every data set is simulated, fitted by `hierarchical` with the default priors (two chains "
        "of 500 draws), and passed to `diagnose`.",
        "### Data drawn from the model",
        "A false alarm is any finding of level `misfit`, or underdispersion. The target is at most "
        f"one data set in ten. Over all designs the rate is {rate:.1%}.",
        table(alarms),
        "### Data with a planted fault",
        "There are 50 groups of 100 observations, and alpha is (2, 4, 6, 8, 10, 12). A hit means "
        "that the matching finding lists the planted group or category first.",
        table(hits),
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
