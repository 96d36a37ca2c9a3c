"""Runs an example with FedAvg and with Defend, in this process and with no SuperLink."""

import argparse
import importlib
import logging
import sys
import tomllib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from flwr.app import Context, Message
from flwr.serverapp import Grid

from testbed import local_grid

FOLDERS = {path.parent.name: path.parent for path in Path(__file__).parent.glob("*/pyproject.toml")}
sys.path += map(str, FOLDERS.values())


def module(example: str, name: str) -> ModuleType:
    """A module of an example's app."""
    return importlib.import_module(f"{example}_app.{name}")


def run_config(example: str) -> dict:
    """The defaults in an example's pyproject.toml."""
    project = tomllib.loads((FOLDERS[example] / "pyproject.toml").read_text("utf-8"))
    return project["tool"]["flwr"]["app"]["config"]


@contextmanager
def federation(example: str, config: dict) -> Iterator[tuple[Grid, Context]]:
    """The arguments of an example's ServerApp."""

    def configured(context: Context) -> Context:
        return Context(context.run_id, context.node_id, context.node_config, context.state, config)

    def client(message: Message, context: Context) -> Message:
        return module(example, "client_app").app(message, configured(context))

    with ThreadPoolExecutor(1) as pool:
        grid = local_grid.LocalGrid(client, [""] * config["nodes"], pool)
        yield grid, configured(local_grid.context())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", choices=sorted(FOLDERS))
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    config = run_config(args.example) | {"seed": args.seed}
    logging.getLogger("flwr").setLevel(logging.ERROR)
    for title, name, liars in [
        ("FedAvg, nobody lies", "server_app_fedavg", 0),
        ("FedAvg, under attack", "server_app_fedavg", config["liars"]),
        ("Defend, under attack", "server_app", config["liars"]),
    ]:
        with federation(args.example, config | {"liars": liars}) as (grid, context):
            lying = ", ".join(map(str, grid.get_node_ids()[:liars]))
            print(f"{title} by nodes {lying}" if liars else title)
            module(args.example, name).app(grid, context)


if __name__ == "__main__":
    main()
