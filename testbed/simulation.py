"""Running the two apps on a simulated fleet."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path
from typing import Any

from flwr.app import Context
from threadpoolctl import threadpool_limits

from client.app import make_client_app
from defend_common.errors import InputError
from road_task.learner import cores
from server.app import make_server_app
from server.store import RunFolder, check_unused
from server.warm_start import settings_for
from testbed import local_grid
from testbed.estimate import warn_if_slow
from testbed.job import find_defence, simulated_job
from testbed.ray_engine import run_on_ray, wants_gpu
from testbed.scenario import Client, Scenario
from testbed.settings import FleetSettings, SimulationSettings

log = logging.getLogger("defend")


def simulate(settings: SimulationSettings, out: Path, resume: bool = False) -> dict[str, Any]:
    """Train into the run folder `out`, and return its summary."""
    find_defence(settings.defense)
    if not resume:
        check_unused(out)
    settings = settings_for(settings, out)
    scenario = Scenario(settings)
    if skipped := scenario.data.skipped:
        log.warning("Skipped %d files: %s", len(skipped), "; ".join(skipped[:20]))
    on_threads = settings.engine == "local"
    workers = settings.workers or (scenario.learner.workers if on_threads else cores())
    warn_if_slow(scenario, workers)
    job = simulated_job(scenario, out, resume)
    server = make_server_app(lambda *_: nullcontext(job))
    _ = scenario.train  # prepared once, and not by each worker
    if settings.engine == "flower":
        client = make_client_app(lambda context: participant(settings, context))
        run_on_ray(server, client, settings.clients, settings.workers, wants_gpu(settings))
    else:
        client = make_client_app(lambda context: scenario.participant(_partition(context)))
        names = settings.client_names()
        pool = ThreadPoolExecutor(workers)
        try:
            server(local_grid.LocalGrid(client, names, pool), local_grid.context())
        finally:
            pool.shutdown(cancel_futures=True)
    summary = RunFolder(out).summary()
    if summary is None:
        raise RuntimeError(f"the run in {out} stopped early; continue it with --resume")
    return summary


def participant(settings: FleetSettings, context: Context) -> Client:
    """The client of a node in another process than the server's."""
    return _scenario(settings).participant(_partition(context))


@lru_cache(maxsize=1)
def _scenario(settings: FleetSettings) -> Scenario:
    threadpool_limits(1, "blas")  # as in the server's process, so that sums round the same way
    return Scenario(settings)


def _partition(context: Context) -> int:
    if "partition-id" not in context.node_config:
        raise InputError("start this SuperNode with --node-config partition-id=NUMBER")
    return int(context.node_config["partition-id"])
