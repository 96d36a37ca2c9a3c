"""The ServerApp: the Strategy's rounds, with the road task and the run folder around them."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from threadpoolctl import threadpool_limits

from defend_strategy.calibration import Calibration
from defend_strategy.interface import Decision, State
from defend_strategy.loop.strategy import Defend
from defend_strategy.weights import Weights
from defend_wire.rounding import shipped
from road_task.learner import weights_sha256
from server.checkpoint import Checkpoint
from server.job import Job
from server.progress import Progress
from server.store import RunStore


def make_server_app(job_of: Callable[[Grid, Context], AbstractContextManager[Job]]) -> ServerApp:
    """A ServerApp that carries out the job of its run."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        # Sums split over threads round differently, and these products are too small to gain.
        with job_of(grid, context) as job, threadpool_limits(1, "blas"):
            train(grid, job)

    return app


def train(grid: Grid, job: Job) -> None:
    """Play the rounds that the job's run folder still lacks."""
    strategy = job.strategy()
    calibration = job.calibration(strategy.defence.setup)
    with job.open_store() as store:
        if last := store.checkpoint():
            strategy.defence.restore(last.defence)
        else:
            last = job.first_checkpoint(store, calibration)
        if calibration:
            calibration.restore(last.calibration)
        for part in job.parts:
            part.started(store, strategy)
        numbers = range(last.round + 1, job.settings.rounds + 1)
        progress, started = Progress(numbers), time.monotonic()
        for number in numbers:
            decision = strategy.play(grid, number, last.model, job.timeout)
            decision = replace(decision, model=job.validation.centred(decision.model))
            last = _checkpoint(job, number, decision.model, strategy, calibration)
            record = _record(job, decision, last)
            record["seconds"] = round(time.monotonic() - started, 4)
            store.commit(record, last)
            started = time.monotonic()
            for part in job.parts:
                part.committed(store, record)
            progress.report(record, len(strategy.blacklist))
        store.finish(last.finished, _summary(job, store, strategy, last))


def _checkpoint(
    job: Job, number: int, model: Weights, strategy: Defend, calibration: Calibration | None
) -> Checkpoint:
    finished, state = model, State()
    if calibration:
        calibration.observe(model)
        finished, state = calibration.finish(model), calibration.state()
    finished = shipped(finished, job.settings.codec)
    return Checkpoint(number, model, strategy.defence.state(), state, finished)


def _record(job: Job, decision: Decision, last: Checkpoint) -> dict[str, Any]:
    record = {
        "round": last.round,
        "time": round(time.time(), 3),
        "verdicts": {client: dict(vars(verdict)) for client, verdict in decision.verdicts.items()},
        "pairs": [list(pair) for pair in decision.pairs],
        "rolled_back": decision.rolled_back,
        "analysis": dict(decision.analysis),
        "validation": job.figures(last.finished, job.validation.samples, decision.pairs),
    }
    for part in job.parts:
        record |= part.measure(decision, last.finished)
    return record


def _summary(job: Job, store: RunStore, strategy: Defend, last: Checkpoint) -> dict[str, Any]:
    summary: dict[str, Any] = {}
    for part in job.parts:
        summary |= part.outcome(store, strategy, last)
    return summary | {
        "rounds": last.round,
        "model_sha256": weights_sha256(last.finished),
        "calibrated": job.settings.calibrates,
        "excluded": sorted(strategy.blacklist),
    }
