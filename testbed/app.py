"""The Flower app that `flwr run .` starts. Its run config holds `defend simulate`'s options."""

import logging
import sys
import time
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.serverapp import Grid

from client.app import make_client_app
from defend_common.config import by_field, validate
from defend_common.errors import InputError
from defend_strategy.loop.replies import exchange
from server.app import make_server_app
from server.job import Job
from server.store import RunFolder
from server.warm_start import settings_for
from testbed.job import simulated_job
from testbed.ray_engine import keep_ray_local
from testbed.scenario import Client, Scenario
from testbed.settings import FleetSettings
from testbed.simulation import participant

_WAIT = 600


def _settings(context: Context, nodes: object) -> FleetSettings:
    # A run config cannot leave a key unset, so empty text stands for the default.
    given = {key: value for key, value in context.run_config.items() if value != ""}
    if not (given.get("clients") or nodes):
        raise InputError("set clients in the run config, or num-partitions in each node's config")
    fields, out = FleetSettings.model_fields, _out(context)
    options = {key: value for key, value in given.items() if key not in ("out", "resume")}
    stored = RunFolder(out).settings if (out / "run.json").exists() else {}
    values = {name: value for name, value in stored.items() if name in fields}
    values |= {"clients": nodes} | by_field(options, fields, "run config")
    return settings_for(validate(FleetSettings, values, "run config"), out)


def _out(context: Context) -> Path:
    return Path(str(context.run_config["out"] or f"runs/{context.run_id}")).resolve()


def _count_nodes(grid: Grid) -> object:
    """The size of the federation, which the nodes know and the ServerApp does not."""
    deadline = time.monotonic() + _WAIT
    while not (nodes := list(grid.get_node_ids())) and time.monotonic() < deadline:
        time.sleep(0.1)
    queries = [Message(RecordDict(), node, "query.config") for node in nodes[:1]]
    for reply in exchange(grid, queries, _WAIT).values():
        if reply.has_content():
            return reply.content.config_records["node"].get("num-partitions")
    return None


def _job(grid: Grid, context: Context) -> AbstractContextManager[Job]:
    config, log = context.run_config, logging.getLogger("defend")
    log.parent = logging.getLogger("flwr")  # whose handlers feed `flwr run --stream`
    log.info("Run folder: %s", out := _out(context))
    settings = _settings(context, config["clients"] or _count_nodes(grid))
    return nullcontext(simulated_job(Scenario(settings), out, config["resume"] is True))


def _participant(context: Context) -> Client:
    return participant(_settings(context, context.node_config.get("num-partitions")), context)


server = make_server_app(_job)
client = make_client_app(_participant)


@client.query("config")
def _node_config(message: Message, context: Context) -> Message:
    return Message(RecordDict({"node": ConfigRecord({**context.node_config})}), reply_to=message)


# Flower's simulation runtime loads the ClientApp before it starts Ray.
if "flwr.simulation.run_simulation" in sys.modules:
    keep_ray_local()
