"""How soon, and how good, the default run's model is: pretrained ResNet-18, with no attacker."""

import math
import statistics
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from benchmarks.measure import Bench, Result, defend, options
from benchmarks.simulation import SMALL, balanced_curve, lay_out, run_peer
from benchmarks.stock_model import StockModel
from road_task.hardware import choose_hardware, cores
from server.store import RunFolder
from testbed.scenario import Scenario
from testbed.settings import FleetSettings

PEER_ROUNDS, SOONER, MOST_GAP = 30, 5, 0.02
CENTRAL_EPOCHS, CENTRAL_RATES = 12, (3e-4, 1e-3)
FLEET = {"clients": 12, "per_round": 3, "rounds": 30, "train_size": 480, "test_size": 240}
"""What two cores finish in a quarter of an hour."""
PAVEMENTS = "asphalt,cobblestone,compacted,concrete,gravel,ground"


def central(scenario: Scenario, rate: float, epochs: int) -> float:
    """`balanced` after AdamW in one cycle on all training images, mirrored and shifted."""
    data, side = scenario.data, scenario.settings.side
    net = StockModel(
        scenario.settings, len(data.classes), choose_hardware(scenario.settings).device
    )
    net.load(scenario.learner.initial(0))
    (images, labels), test = (
        (
            net.normalise(torch.from_numpy(s.read())),
            torch.from_numpy(s.labels).long().to(net.device),
        )
        for s in (data.train, data.test)
    )
    padded, steps = (
        nn.functional.pad(images, [side // 8] * 4, "reflect"),
        math.ceil(len(labels) / 64),
    )
    optimiser = torch.optim.AdamW(net.parameters(), rate, weight_decay=0.05)
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, epochs * steps)
    torch.set_num_threads(cores())
    net.train()
    for _ in range(epochs):
        for batch in torch.randperm(len(labels)).tensor_split(steps):
            top, left = torch.randint(side // 4 + 1, (2,)).tolist()
            crops = padded[batch, :, top : top + side, left : left + side]
            optimiser.zero_grad()
            net.loss(crops.flip(3) if torch.rand(()) < 0.5 else crops, labels[batch]).backward()
            optimiser.step()
            cycle.step()
    return net.balanced(*test)


def _compare(bench: Bench, name: str, **values: Any) -> Iterator[Result]:
    values |= {"model": "resnet18", "image_size": 64, "malicious": 0}
    values |= SMALL if bench.quick else FLEET
    rounds = bench.size(PEER_ROUNDS, 2)
    paper = Scenario(FleetSettings(**values | {"recipe": "paper", "rounds": rounds}))
    started = time.time()
    defend("simulate", "--out", (out := bench.folder / "ours"), *options(values))
    curve = balanced_curve(ours := RunFolder(out))
    lay_out(paper, ours, home := bench.folder / "peer", weighted=True)
    peer = run_peer("stock_app", home, threads=1)
    level = statistics.mean(peer.balanced[-5:])  # a single round swings by several points
    since = next((at + 1 for at in range(len(curve)) if min(curve[at:]) >= level), math.inf)
    seconds = ours.round(int(since))["time"] - started if since < math.inf else math.inf
    detail = f"at least {level:.1%} from round {since} on, against {rounds} rounds"
    yield Result(f"rounds, {name}", rounds / since, SOONER, detail)
    detail = f"{seconds:.0f} s against {peer.seconds:.0f} s"
    yield Result(f"time, {name}", peer.seconds / seconds, SOONER, detail)
    best = max(central(paper, rate, bench.size(CENTRAL_EPOCHS, 1)) for rate in CENTRAL_RATES)
    detail = f"{curve[-1]:.1%} against {best:.1%} of central training"
    yield Result(f"final model, {name}", (curve[-1] + MOST_GAP) / best, 1, detail)


def pavements(bench: Bench) -> Iterator[Result]:
    yield from _compare(
        bench,
        "pavements",
        data=bench.images("pavements"),
        classes=PAVEMENTS,
        validation_per_class=15,
    )


def drives(bench: Bench) -> Iterator[Result]:
    data = bench.images("rscd-drives")
    yield from _compare(bench, "drives", data=data, task="friction", partition="drives")
