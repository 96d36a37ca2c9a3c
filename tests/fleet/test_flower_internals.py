"""What this project assumes of Flower's internals. A new release of Flower may fail here first."""

import ast
import inspect
import time
from pathlib import Path

import httpx
import pytest
from flwr.app import Message, RecordDict
from flwr.common.constant import FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE as CHUNK_BYTES
from flwr.simulation.run_simulation import _run_simulation
from flwr.supercore.protobuf.client import ProtobufRequestContext
from flwr.superlink.routers.control.router import router as control_router
from flwr.superlink.routers.fleet.router import router as fleet_router
from flwr.supernode.fleet_http_connection import NodeAuthHttpInterceptor

from client.app import make_client_app
from defend_wire import fleet_api, flower, node_proof, records
from pki import keys
from testbed.local_grid import LocalGrid

ROOT = Path(__file__).parents[2]
PUBLIC = {"flwr.app", "flwr.clientapp", "flwr.serverapp", "flwr.serverapp.strategy"}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module or ""


def test_only_five_modules_import_them():
    """The tests with real processes run `server/runtime.py` and `client/worker.py`."""
    packages = [path.parent for path in ROOT.glob("*/__init__.py")]
    packages.remove(ROOT / "benchmarks")
    users = {
        path.relative_to(ROOT).as_posix()
        for package in packages
        for path in package.rglob("*.py")
        if any(name.startswith("flwr") and name not in PUBLIC for name in imports_of(path))
    }
    assert users == {
        "client/worker.py",
        "defend_wire/flower.py",
        "server/runtime.py",
        "testbed/local_grid.py",
        "testbed/ray_engine.py",
    }


def test_the_superlink_serves_each_method_at_the_expected_path():
    served = {route.path for router in (fleet_router, control_router) for route in router.routes}
    fleet = map(flower.FLEET.http_path, fleet_api.METHODS)
    control = map(flower.CONTROL.http_path, ("RegisterNode", "UnregisterNode", "ListNodes"))
    assert {*fleet, *control} <= served


def test_a_supernodes_proof_of_its_key_passes():
    key, request = keys.new_key(), httpx.Request("POST", "http://localhost")
    context = ProtobufRequestContext("", flower.FLEET.request("GetRun"), request)
    NodeAuthHttpInterceptor(key, key.public_key()).intercept(context, lambda _: None)
    proved, signed_at = node_proof.check(request.headers)
    assert proved == node_proof.spelling(key.public_key())
    assert signed_at == pytest.approx(time.time(), abs=flower.PROOF_SECONDS)


def test_the_objects_of_a_message_read_as_expected():
    LocalGrid(make_client_app(None), [], None)  # which lets a message be made outside a run
    data = bytes(CHUNK_BYTES) + b"end"
    message = Message(RecordDict({"update": records.blob_record(data)}), 123, "train")
    envelope, tree, objects = flower.deflate(message)
    parts = {name: flower.read_object(content) for name, content in objects.items()}
    assert set(flower.object_ids(tree)) == objects.keys()
    assert envelope.metadata.message_id == tree.object_id
    assert parts[tree.object_id].metadata.dst_node_id == 123
    (chunks,) = [part.chunks for part in parts.values() if part.chunks]
    assert chunks == [name for name in flower.object_ids(tree) if flower.is_chunk(objects[name])]
    assert CHUNK_BYTES < len(objects[chunks[0]]) < fleet_api.MAX_MESSAGE_BYTES
    assert records.read_update(flower.inflate(tree.object_id, objects).content) == data


def test_the_simulation_runtime_takes_its_arguments_in_the_order_that_we_give():
    names = list(inspect.signature(_run_simulation).parameters)
    assert names[:4] == ["num_supernodes", "exit_event", "client_app", "server_app"]
    assert "backend_config" in names
