"""A deployed round without its training, against stock Flower: `python benchmarks/fleet/round.py`.

Two vehicles add 0.001 to each weight. The peer is a stock SuperLink and stock SuperNodes without
TLS, with `FedAvg` and no evaluation, whose ClientApp imports torch and timm as a real one does.
"""

import asyncio
import json
import os
import statistics
import sys
from itertools import pairwise

import numpy as np
from rig import rig, until
from safetensors.numpy import save_file

from client.agent import Agent
from client.settings import AgentSettings
from client.worker import work
from defend_common.processes import LOOPBACK, NOWHERE, flower_command, free_address
from defend_wire.codec import Weights
from pki.address import split_address
from server.store import RunFolder

ROUNDS, VEHICLES, STEP = 6, 2, 0.001
PROJECT = """
[project]
name = "peer"
version = "1.0.0"
[tool.flwr.app]
publisher = "peer"
[tool.flwr.app.components]
serverapp = "peer_server:app"
clientapp = "peer_client:app"
"""
PEER_CLIENT = f"""
import timm, torch
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
app = ClientApp()
@app.train()
def train(message, context):
    model = {{name: array.numpy() for name, array in message.content["arrays"].items()}}
    arrays = {{n: Array(a + {STEP} if a.dtype.kind == "f" else a) for n, a in model.items()}}
    content = {{"arrays": ArrayRecord(arrays), "metrics": MetricRecord({{"num-examples": 1}})}}
    return Message(RecordDict(content), reply_to=message)
"""
PEER_SERVER = """
import json, os, time
from flwr.app import Array, ArrayRecord
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg
from safetensors.numpy import load_file
app = ServerApp()
@app.main()
def main(grid, context):
    home, times = os.environ["FLWR_HOME"], []
    model = load_file(home + "/start.safetensors")
    arrays = ArrayRecord({n: Array(a.reshape(a.shape or 1)) for n, a in model.items()})
    note = lambda *_: times.append(time.time())
    rounds = int(os.environ["PEER_ROUNDS"])
    end = FedAvg(fraction_evaluate=0).start(grid, arrays, rounds, evaluate_fn=note).arrays
    moved = float((end["head.weight"].numpy() - model["head.weight"]).mean())
    json.dump([times, moved], open(home + "/result.json", "w"))
"""


class Echo:
    name = ""

    def train(self, _instruction: object, model: Weights) -> Weights:
        return {n: a + np.float32(STEP) if a.dtype.kind == "f" else a for n, a in model.items()}


def initial(model: str) -> Weights:
    from road_task.learner import make_learner
    from road_task.settings import TrainingSettings

    return make_learner(TrainingSettings(model=model, weights="random", image_size=32), 2).initial(
        0
    )


async def ours(model: str, start: Weights, rounds: int) -> tuple[list[float], float]:
    async with rig() as fleet:
        await fleet.start_pki()
        await fleet.start_server(
            "--model", model, "--image-size", 32, "--per-round", VEHICLES, "--rounds", rounds
        )
        for number in range(VEHICLES):
            await fleet.start(
                [sys.executable, __file__, str(fleet.holder(number).folder), fleet.gateway],
                stderr=NOWHERE,
            )
        run = RunFolder(fleet.folder / "run")
        await until(lambda: run.finished_rounds() == rounds)
        moved = run.checkpoint().model["head.weight"] - start["head.weight"]
        return [record["time"] for record in run.rounds()], float(moved.mean())


async def stock(start: Weights, rounds: int) -> tuple[list[float], float]:
    async with rig() as fleet:
        home, address = fleet.folder, free_address()
        files = {
            "pyproject.toml": PROJECT,
            "peer_client.py": PEER_CLIENT,
            "peer_server.py": PEER_SERVER,
        }
        (home / "app").mkdir()
        for name, text in files.items():
            (home / "app" / name).write_text(text)
        (home / "config.toml").write_text(
            f'[superlink.peer]\naddress = "{address}"\ninsecure = true\n'
        )
        save_file(start, home / "start.safetensors")
        path = os.pathsep.join([os.path.dirname(flower_command("flwr")[0]), os.environ["PATH"]])
        env = {"FLWR_HOME": str(home), "PATH": path, "PEER_ROUNDS": str(rounds)}
        quiet = {"env": env, "stderr": NOWHERE, "grace": 10}

        def listening(address: str) -> tuple[object, ...]:
            return "--insecure", "--host", LOOPBACK, "--port", split_address(address)[1]

        install = "--disable-runtime-dependency-installation"
        link = await fleet.start(
            flower_command("flower-superlink", *listening(address), install), **quiet
        )
        await until(link.net_connections)
        for _ in range(VEHICLES):
            node = ("flower-supernode", *listening(free_address()), "--superlink", address)
            await fleet.start(flower_command(*node), **quiet)
        await fleet.start(flower_command("flwr", "run", "app", "peer"), **quiet)
        await until(lambda: json.loads((home / "result.json").read_text()))
        times, moved = json.loads((home / "result.json").read_text())
        return times[1:], moved


def measure(model: str, rounds: int = ROUNDS) -> dict[str, float]:
    start, seconds = initial(model), []
    for times, moved in asyncio.run(ours(model, start, rounds)), asyncio.run(stock(start, rounds)):
        if not np.isclose(moved, rounds * STEP, rtol=0.01):
            raise RuntimeError(f"the weights moved by {moved}, not by {rounds * STEP}")
        seconds.append(statistics.median(b - a for a, b in pairwise(times)))
    return {
        "s a round": seconds[0],
        "s for stock Flower": seconds[1],
        "ratio": seconds[1] / seconds[0],
    }


if __name__ == "__main__":
    if sys.argv[1:] == ["worker"]:
        work(lambda _: Echo())
    elif sys.argv[1:]:
        settings = AgentSettings(credentials=sys.argv[1], server=sys.argv[2])
        asyncio.run(Agent(settings, [sys.executable, __file__, "worker"]).run())
    else:
        for model in ("tiny_cnn", "resnet18"):
            print(model, ", ".join(f"{value:.2f} {name}" for name, value in measure(model).items()))
