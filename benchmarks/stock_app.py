"""A peer of `defend simulate`: FedAvg on Flower's simulation runtime, in a process of its own."""

import sys

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

from benchmarks.stock_task import task
from testbed.ray_engine import keep_ray_local


def train(message: Message, _context: Context) -> Message:
    own, config = task(), message.content["config"]
    own.net.load_state_dict(message.content["arrays"].to_torch_state_dict())
    images, labels = own.client(config["client"])
    own.net.fit(images, labels, config["seed"])
    weight = MetricRecord({"num-examples": len(labels) if own.plan["weighted"] else 1})
    content = RecordDict({"arrays": ArrayRecord(own.net.state_dict()), "metrics": weight})
    return Message(content, reply_to=message)


class SameCohorts(FedAvg):
    """Gives the sampled nodes the images of the clients that our run sampled."""

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        messages = super().configure_train(server_round, arrays, config, grid)
        cohort = task().plan["cohorts"][server_round - 1]
        messages = list(messages)[: len(cohort)]
        for message, client in zip(messages, cohort, strict=True):
            own = ConfigRecord({"client": client, "seed": 1000 * server_round + client})
            message.content = RecordDict({"arrays": arrays, "config": own})
        return messages


def evaluate(number: int, arrays: ArrayRecord) -> None:
    if number:
        task().net.load_state_dict(arrays.to_torch_state_dict())
        task().record_round()


def serve(grid: Grid, _context: Context) -> None:
    plan = task().plan
    clients, cohort = len(plan["partition"]), max(map(len, plan["cohorts"]))
    strategy = SameCohorts(cohort / clients, 0, min_train_nodes=cohort, min_available_nodes=clients)
    start = ArrayRecord(task().net.state_dict())
    strategy.start(grid, start, len(plan["cohorts"]), evaluate_fn=evaluate)


def main() -> None:
    cores, threads = map(int, sys.argv[1:])
    server, client = ServerApp(), ClientApp()
    server.main()(serve)
    client.train()(train)
    keep_ray_local()
    backend = {"init_args": {"num_cpus": cores}, "client_resources": {"num_cpus": threads}}
    run_simulation(server, client, len(task().plan["partition"]), backend_config=backend)
