"""What a defence adds to a round."""

import statistics
from collections.abc import Iterator
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.measure import Bench, Result, perturbed, timed
from defend_strategy.defences.defend import DefaultDefence
from defend_strategy.defences.defend_paper import DefendPaper
from defend_strategy.interface import Decision, Round, Setup, Status
from server.store import RunFolder
from testbed.settings import SimulationSettings
from testbed.simulation import simulate

CLASSES, WIDTH, CLIENTS, ATTACKERS = 6, 1280, 20, 6  # EfficientNet-B1 has the widest output layer
ANALYSIS_SECONDS, SHARE, PAPER_CLIENT = 0.05, 0.03, 588


def analysis(bench: Bench) -> Iterator[Result]:
    """Algorithm 1 on output layers alone, which leaves out averaging and the forward pass."""
    rng, labels = np.random.default_rng(0), np.arange(240) % CLASSES
    model = {"head.weight": np.zeros((CLASSES, WIDTH), "f"), "head.bias": np.zeros(CLASSES, "f")}
    setup = Setup(labels, lambda _: np.eye(CLASSES)[labels], tuple("abcdef"))
    clients, times, right = [f"{number:02d}" for number in range(CLIENTS)], [], True
    for _ in range(1 + bench.size(60, 3)):
        updates = [perturbed(model, rng) for _ in clients]
        for update in updates[:ATTACKERS]:
            update["head.weight"][[0, 2]] += [[0.02], [-0.02]]
        round_ = Round(1, model, clients, updates)
        with threadpool_limits(1, "blas"):
            seconds, decision = timed(lambda round_=round_: DefendPaper(setup).decide(round_))
        struck = [name for name, v in decision.verdicts.items() if v.status != Status.ACCEPTED]
        right &= struck == clients[:ATTACKERS]
        times.append(seconds)
    usual, slowest = statistics.median(times[1:]), max(times[1:])
    detail = f"{1000 * usual:.1f} ms, at most {1000 * slowest:.1f}"
    detail += f"; the first round, with its imports, {times[0]:.1f} s"
    yield Result("Algorithm 1's analysis", ANALYSIS_SECONDS / usual, 1, detail, right)


def overhead(bench: Bench) -> Iterator[Result]:
    """All that the default defence does in a fully trained round, averaging included."""
    decide, times = DefaultDefence.decide, []

    def timed_decide(defence: DefaultDefence, round_: Round) -> Decision:
        seconds, decision = timed(lambda: decide(defence, round_), wall=True)
        times.append(seconds)
        return decision

    sizes = bench.size({"tiny_cnn": (6, 20), "resnet18": (2, 4)}, {"tiny_cnn": (2, 20)})
    for model, (rounds, cohort) in sizes.items():
        settings = SimulationSettings(
            task="friction",
            model=model,
            image_size=32 if model == "tiny_cnn" else 64,
            rounds=rounds,
            per_round=cohort,
            samples_per_client=bench.size(PAPER_CLIENT, 20),
            test_size=CLASSES,  # a deployed round has no test
        )
        times.clear()
        with patch.object(DefaultDefence, "decide", timed_decide):
            simulate(settings, bench.folder / model)
        whole = [record["seconds"] for record in RunFolder(bench.folder / model).rounds()]
        own, rest = statistics.mean(times), statistics.mean(whole) - statistics.mean(times)
        detail = f"{own:.2f} s on top of {rest:.2f} s, or {own / rest:.1%}"
        yield Result(f"default defence, {model}", SHARE * rest / own, 1, detail)
