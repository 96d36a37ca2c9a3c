"""The ServerApp: the Strategy's rounds, with the road task and the run folder around them."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from threadpoolctl import threadpool_limits

from defend_strategy.interface import Decision
from defend_strategy.loop.strategy import Defend
from road_task.learner import weights_sha256
from server.job import Job
from server.progress import Progress
from server.store import Checkpoint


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
    settings, strategy = job.settings, job.strategy()
    with job.open_store() as store:
        if checkpoint := store.checkpoint():
            done, model = checkpoint.round, checkpoint.model
            strategy.defence.restore(checkpoint.defence)
        else:
            done, model = 0, job.initial_model()
        job.started(store, strategy)
        numbers = range(done + 1, settings.rounds + 1)
        progress, started = Progress(numbers), time.monotonic()
        for number, decision, _ in strategy.rounds(grid, model, numbers, job.timeout):
            model = decision.model
            record = {**_record(number, decision), **job.measure(decision)}
            record["seconds"] = round(time.monotonic() - started, 4)
            store.commit(record, Checkpoint(number, model, strategy.defence.state()))
            started = time.monotonic()
            job.committed(store, strategy, record)
            progress.report(record, len(strategy.blacklist))
        summary = _summary(strategy, settings.rounds, weights_sha256(model))
        store.finish(model, {**job.outcome(store, strategy), **summary})


def _record(number: int, decision: Decision) -> dict[str, Any]:
    return {
        "round": number,
        "time": round(time.time(), 3),
        "verdicts": {client: dict(vars(verdict)) for client, verdict in decision.verdicts.items()},
        "pairs": [list(pair) for pair in decision.pairs],
        "rolled_back": decision.rolled_back,
        "analysis": dict(decision.analysis),
    }


def _summary(strategy: Defend, rounds: int, sha256: str) -> dict[str, Any]:
    return {"rounds": rounds, "model_sha256": sha256, "excluded": sorted(strategy.blacklist)}
