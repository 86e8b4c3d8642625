"""Tables that set each call beside its floor: the plainest code that does its work."""

import gc
import math
import time
import tracemalloc

# A machine's speed drifts, so a call and its floor take turns, and the best of each counts.
ROUNDS = 3


def clocked(call, repeat_under=0.4):
    """Return a call's output, its wall and its CPU seconds; of a short one, the better of two."""
    runs = []
    while not runs or (len(runs) < 2 and runs[0][0] < repeat_under):
        output = None  # So that the second run can reuse its memory.
        gc.disable()  # As in timeit: a pass over everything that PyMC imports would swamp the call.
        start = time.perf_counter(), time.process_time()
        output = call()
        runs.append((time.perf_counter() - start[0], time.process_time() - start[1]))
        gc.enable()
    return output, *min(runs)


def best(function, argument):
    """Return the shorter of two calls, however long: the first may have code to load."""
    return clocked(lambda: function(argument), repeat_under=math.inf)[1]


def peak_megabytes(function, argument):
    tracemalloc.start()
    function(argument)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def beside_floor(call, floor, arguments, memory=False):
    """Time a call on the argument of each size, and its floor on the last."""
    row = {f"{size:,}": best(call, argument) for size, argument in arguments.items()}
    *_, largest = arguments
    row["Floor"] = best(floor, arguments[largest])
    row["Times the floor"] = row[f"{largest:,}"] / row["Floor"]
    for size in list(arguments)[-2:] if memory else []:
        row[f"MB at {size:,}"] = peak_megabytes(call, arguments[size])
    return row
