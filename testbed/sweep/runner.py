"""Training a sweep's runs in parallel processes."""

import logging
import multiprocessing
import os
import threading
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from pathlib import Path

from defend_common.errors import InputError
from defend_common.files import replacing
from road_task.hardware import choose_hardware, cores
from server.progress import duration
from testbed.settings import SimulationSettings

log = logging.getLogger("defend")
_SAME_IMAGES = {"defense", "calibrate", "cost", "attack", "malicious", "label_noise", "rounds"}
"""Settings that have no effect on which images a fleet uses."""
_NO_ATTACK = {"attack": "flip", "malicious": 0}
Runs = Mapping[Path, SimulationSettings]


def run_all(runs: Runs, jobs: int | None = None) -> dict[Path, str]:
    """Finish each run that is not finished. Returns the error of each one that failed.

    Without `jobs`, there is a process for each core, but only one for runs that train on a GPU.
    """
    todo = {out: settings for out, settings in runs.items() if not (out / "summary.json").exists()}
    log.info("%d runs, of which %d are finished", len(runs), len(runs) - len(todo))
    if not todo:
        return {}
    from testbed.job import find_defence

    for name in {settings.defense for settings in todo.values()}:
        find_defence(name)
    with_gpu = {out: run for out, run in todo.items() if choose_hardware(run).device == "cuda"}
    on_gpu = {out: run for out, run in with_gpu.items() if run.train == "full"}
    if heads := {out: run for out, run in with_gpu.items() if out not in on_gpu}:
        with _pool(1) as pool:  # Once their features are cached, these runs need no GPU.
            pool.submit(_cache_features, heads).result()
    on_cpu = {out: run for out, run in todo.items() if out not in on_gpu}
    return _train(on_cpu, jobs or cores()) | _train(on_gpu, jobs or 1)


def _train(runs: Runs, jobs: int) -> dict[Path, str]:
    if not runs:
        return {}
    failures, started, jobs = {}, time.monotonic(), min(jobs, len(runs))
    log.info("Training %d runs, %d at a time", len(runs), jobs)
    with _pool(jobs) as pool:
        futures = {pool.submit(_run, run, out, jobs): out for out, run in runs.items()}
        for done, future in enumerate(as_completed(futures), 1):
            if error := future.exception():
                failures[futures[future]] = str(error) or repr(error)
            left = duration((time.monotonic() - started) * (len(runs) / done - 1))
            state = f"failed: {error}" if error else "finished"
            log.info("%d of %d, %s left: %s %s", done, len(runs), left, futures[future].name, state)
    return failures


@contextmanager
def _pool(jobs: int) -> Iterator[Executor]:
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _follow_parent)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _cache_features(runs: Runs) -> None:
    from server.warm_start import settings_for
    from testbed.scenario import Scenario

    fleets = {run.model_dump_json(exclude=_SAME_IMAGES): (out, run) for out, run in runs.items()}
    for out, run in fleets.values():
        with suppress(InputError, OSError):  # the run itself reports it
            scenario = Scenario(settings_for(run.model_copy(update=_NO_ATTACK), out))
            _ = scenario.train
            scenario.learner.prepare(scenario.data.validation)
            scenario.learner.prepare(scenario.data.test)


def _run(settings: SimulationSettings, out: Path, jobs: int) -> None:
    from testbed.simulation import simulate

    if settings.train == "full" and not settings.workers and jobs > 1:
        on_cpu = choose_hardware(settings).device == "cpu"
        share = max(1, cores() // jobs) if on_cpu else 1
        settings = settings.model_copy(update={"workers": share})
    simulate(settings, out, resume=True)
    _share_backbone(out)


def _share_backbone(run: Path) -> None:
    """Make a run's frozen backbone a hard link to the sweep's one copy. It is most of the run."""
    from road_task.features import backbone_facts
    from server.store import RunFolder

    if own := RunFolder(run).backbone:
        shared = run.parents[1] / f"backbone-{backbone_facts(own)[0][:24]}.safetensors"
        with suppress(OSError):  # another run was first
            shared.hardlink_to(own)
        with suppress(OSError), replacing(own) as link:  # without hard links, it keeps its copy
            link.hardlink_to(shared)


def _follow_parent() -> None:
    """End this worker when the sweep's process ends, even by SIGKILL."""

    def wait() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait, daemon=True).start()
