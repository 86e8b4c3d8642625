"""Run chains, and other seeded jobs, on the workers of a `dask.distributed` client."""

import logging
import threading
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from itertools import cycle
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
import xarray as xr
from pymc.sampling.mcmc import assign_step_methods
from pymc.step_methods.arraystep import PopulationArrayStepShared
from pymc.step_methods.compound import CompoundStep, flatten_steps
from rich.progress import track

_log = logging.getLogger(__name__)

# Options of `sample`. A worker is a daemon, which may not start processes.
ON_A_WORKER = {"cores": 1, "progressbar": False}
# PyTensor compiles under settings that the threads of a process share.
_ONE_JOB_AT_A_TIME = threading.Lock()


def check_client(client: Any, options: Mapping[str, Any]) -> None:
    """Raise unless `client` is None, or can sample with these options."""
    if client is None:
        return
    if not hasattr(client, "run_on_scheduler"):
        raise TypeError(
            f"client must be a dask.distributed.Client, not {type(client).__name__}. For a "
            "cluster, pass cluster.get_client()."
        )
    for name in ["trace", "callback"]:
        if options.get(name) is not None:
            raise ValueError(
                f"{name}= would act on a worker's copy, which is thrown away. Leave out {name}= "
                "or client=."
            )


def per_chain(initvals: Any, chains: int) -> list[Any]:
    """Return the starting values of each chain, from those of all or of each."""
    starts = [initvals] * chains if isinstance(initvals, Mapping | None) else list(initvals)
    if len(starts) != chains:
        raise ValueError(f"`initvals` has {len(starts)} starts for {chains} chains.")
    return starts


def skip_chains(rng: np.random.Generator, n_chains: int) -> np.random.Generator:
    """Use up the seeds of earlier chains, since PyMC gives each the generator's next child."""
    rng.spawn(n_chains)
    return rng


def run_jobs[K, T](
    client: Any, job: Callable[[Any], T], inputs: Mapping[K, Any], label: str, progressbar: Any
) -> dict[K, T]:
    """Return ``job(input)`` for each key. After an interrupt, return those that are done.

    A job that is lost with its worker runs again on another, so it must carry its own seed.
    """
    from distributed import as_completed

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        # As a task, unlike scattered data, the job outlives the worker that holds it.
        shared = client.submit(bytes, cloudpickle.dumps(job), pure=False)
        # Left to itself, Dask would queue them all on the worker that holds the job.
        workers = cycle([[address] for address in client.nthreads()] or [[]])
        submit = partial(client.submit, _run, shared, pure=False, allow_other_workers=True)
        futures = {
            submit(cloudpickle.dumps(value), workers=next(workers)): key
            for key, value in inputs.items()
        }
    done, finished = {}, as_completed(futures, loop=client.loop)
    try:
        for future in track(finished, label, len(futures), disable=not progressbar, transient=True):
            done[futures[future]] = future.result()
    except KeyboardInterrupt:
        if not done:
            raise
        _log.warning("Interrupted with %d of %d done: %s.", len(done), len(inputs), list(done))
    finally:
        client.cancel([shared, *futures])
    return {key: done[key] for key in inputs if key in done}


def _run(job: bytes, value: bytes) -> Any:
    with _ONE_JOB_AT_A_TIME:
        return cloudpickle.loads(job)(cloudpickle.loads(value))


def pymc_on_workers(
    client: Any, *, chains: int, random_seed: Any = None, initvals: Any = None, **options: Any
) -> dict[str, xr.Dataset]:
    """Return the groups with draws of `pymc.sample`, which takes the other arguments."""
    rng = pm.util.get_random_generator(random_seed)
    tasks = {"all chains": (0, chains, initvals)}
    if _chains_are_separate(options["model"], options.get("step")):
        tasks = {str(i): (i, 1, start) for i, start in enumerate(per_chain(initvals, chains))}

    def job(key: str) -> dict[str, xr.Dataset]:
        first, size, start = tasks[key]
        run = {"chains": size, "initvals": start, "random_seed": skip_chains(rng, first)}
        return draws_only(pm.sample(**options | run | ON_A_WORKER))

    progressbar = options.get("progressbar", True)
    parts = run_jobs(client, job, {key: key for key in tasks}, "Chains", progressbar)
    return join_chains(list(parts.values()))


def _chains_are_separate(model: pm.Model, step: Any) -> bool:
    """Tell whether PyMC's chains run as they would alone.

    Where it chooses NUTS for everything, they are seeded or tuned together, and those of a
    population sampler propose from each other.
    """
    given, chosen = assign_step_methods(model, step)
    if not given:
        return not all(issubclass(method, pm.NUTS) for method in chosen)
    return not any(
        isinstance(s, PopulationArrayStepShared) for s in flatten_steps(CompoundStep(given))
    )


def draws_only(result: xr.DataTree) -> dict[str, xr.Dataset]:
    """Return the groups of a result that have chains. The caller has the data already."""
    groups = {name: node.to_dataset() for name, node in result.children.items()}
    return {name: group for name, group in groups.items() if "chain" in group.dims}


def join_chains(parts: list[dict[str, xr.Dataset]]) -> dict[str, xr.Dataset]:
    """Put the groups of separate runs side by side. Their times of sampling are added."""
    joined = {}
    for name in parts[0]:
        groups = [part[name] for part in parts]
        group = xr.concat(groups, "chain", "minimal", "minimal", "override", join="exact")
        if "sampling_time" in group.attrs:
            group.attrs["sampling_time"] = sum(each.attrs["sampling_time"] for each in groups)
        joined[name] = group.assign_coords(chain=range(group.sizes["chain"]))
    return joined
