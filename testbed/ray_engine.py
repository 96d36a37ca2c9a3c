"""Flower's simulation runtime. `_run_simulation` is internal; its public twin is deprecated."""

import importlib.util
import logging
import math
import os
import secrets
from pathlib import Path

from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

from road_task.data.cache import cache_folder
from road_task.errors import TaskError
from road_task.hardware import cores
from road_task.settings import TrainingSettings


def keep_ray_local() -> None:
    """Keep a Ray that this process starts on loopback, and away from cloud metadata addresses.

    Ray probes those addresses unless the home folder holds a cluster file, so it gets a home of
    its own. The caches stay where they were.
    """
    os.environ["DEFEND_CACHE"] = str(cache_folder().resolve())
    os.environ.setdefault("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    if not os.environ.get("RAY_ADDRESS"):
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        # At Ray's usual 15, the clients almost stand still beside any other work.
        os.environ.setdefault("RAY_worker_niceness", "0")
        # Without a token, every local user could run code through Ray's ports.
        os.environ.setdefault("RAY_AUTH_MODE", "token")
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    (home := cache_folder() / "ray-home").mkdir(exist_ok=True)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = str(home)


def wants_gpu(settings: TrainingSettings) -> bool:
    """Whether clients train on a GPU if there is one."""
    return settings.train == "full" and settings.device != "cpu"


def gpu_share(workers: int | None, gpus: int) -> float:
    """The part of a GPU that an actor asks for. Unless `workers` is given, a GPU has one actor."""
    if not gpus:
        return 0
    # Ray counts in ten-thousandths, and does not split an actor between two GPUs.
    return 10_000 // math.ceil((workers or gpus) / gpus) / 10_000


def run_on_ray(
    server: ServerApp, client: ClientApp, nodes: int, workers: int | None, use_gpus: bool
) -> None:
    """Run the apps on a Ray of our own, or on the cluster that `$RAY_ADDRESS` names.

    With `use_gpus`, any GPUs of that Ray are shared among `workers` actors, by default one for
    each. Otherwise there is an actor for each core, or on our own Ray `workers` of them.
    """
    if importlib.util.find_spec("ray") is None:
        raise TaskError("--engine flower needs Ray: install defend-fl[simulation]")
    keep_ray_local()
    from flwr.simulation.run_simulation import _run_simulation
    from flwr.supercore.telemetry import EventType

    on_cluster = bool(os.environ.get("RAY_ADDRESS"))
    gpus = 0 if not use_gpus else _cluster_gpus() if on_cluster else _local_gpus()
    own = {} if on_cluster else {"num_cpus": workers or gpus or cores(), "num_gpus": gpus}
    _run_simulation(
        nodes,
        EventType.PYTHON_API_RUN_SIMULATION_LEAVE,
        client,
        server,
        backend_config={
            "init_args": {**own, "log_to_driver": False, "logging_level": "ERROR"},
            "client_resources": {"num_cpus": 1, "num_gpus": gpu_share(workers, gpus)},
        },
    )


def _cluster_gpus() -> int:
    import ray

    ray.init(logging_level=logging.ERROR)
    try:
        return int(ray.cluster_resources().get("GPU", 0))
    finally:
        ray.shutdown()  # only disconnects, so that Flower connects with its own settings


def _local_gpus() -> int:
    import torch  # Ray would also count GPUs that this torch cannot use

    return torch.cuda.device_count()
