"""`flwr run .` on a stock SuperLink: with real SuperNodes, and in simulation mode."""

import json
import os
import socket
import subprocess
import sys
import time
import tomllib
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from defend_common.setting_names import field_of
from server.store import RunFolder
from testbed.settings import FleetSettings, SimulationSettings
from testbed.simulation import simulate

ROOT = Path(__file__).parents[2]
SETTINGS = {
    "model": "tiny_cnn",
    "train": "head",
    "classes": "dry,water",
    "train_size": 100,
    "test_size": 40,
    "rounds": 2,
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def kill_tree(process):
    for each in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()


@pytest.fixture
def flower(tmp_path):
    """Starts a SuperLink and SuperNodes, runs the app, and returns the run's status."""
    port, stack = free_port(), ExitStack()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    env = os.environ | {"FLWR_HOME": str(tmp_path), "PATH": path}
    (tmp_path / "config.toml").write_text(
        f'[superlink]\ndefault = "lab"\n[superlink.lab]\naddress = "127.0.0.1:{port}"\n'
        "insecure = true"
    )

    def start(*command):
        process = psutil.Popen(
            [*command, "--insecure", "--host", "127.0.0.1"], env=env, cwd=tmp_path
        )
        stack.callback(kill_tree, process)
        return process

    def flwr(*arguments):
        return subprocess.run(["flwr", *arguments], env=env, cwd=ROOT, check=True, stdout=-1).stdout

    def run(link_options, nodes, run_options):
        link = start(
            "flower-superlink",
            f"--port={port}",
            "--disable-runtime-dependency-installation",
            *link_options,
        )
        while True:
            assert link.poll() is None
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        for index in range(nodes):
            config = f"--node-config=partition-id={index} num-partitions={nodes}"
            start(
                "flower-supernode", f"--superlink=127.0.0.1:{port}", f"--port={free_port()}", config
            )
        values = SETTINGS | {"out": str(tmp_path / "run")}
        config = " ".join(f"{k.replace('_', '-')}={json.dumps(v)}" for k, v in values.items())
        print(flwr("run", ".", "lab", "--stream", "--run-config", config, *run_options).decode())
        # The command exits with 0 even when the run fails.
        while not (
            status := json.loads(flwr("list", "lab", "--format=json"))["runs"][0]["status"]
        ).startswith("finished"):
            time.sleep(0.5)
        return status

    with stack:
        yield run


@pytest.mark.parametrize(
    ("link_options", "nodes", "run_options"),
    [
        ([], 2, []),
        (
            ["--simulation"],
            0,
            [
                "--federation-config=num-supernodes=2 "
                "client-resources-num-cpus=1 init-args-num-cpus=1"
            ],
        ),
    ],
    ids=["supernodes", "simulation mode"],
)
def test_the_app_trains_as_the_local_engine_does(
    flower, tmp_path, link_options, nodes, run_options
):
    expected = simulate(SimulationSettings(**SETTINGS, clients=2), tmp_path / "local")
    assert flower(link_options, nodes, run_options) == "finished:completed"
    assert RunFolder(tmp_path / "run").summary() == expected


def test_the_run_config_has_a_key_for_each_setting():
    config = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
    assert set(map(field_of, config)) == {
        *FleetSettings.model_fields,
        "out",
        "resume",
    }


def test_ray_gets_a_home_that_stops_its_cloud_probe_before_flower_starts_it(tmp_path):
    code = (
        "import defend_wire, flwr.simulation.run_simulation, testbed.app, os;"
        "print(open(os.path.expanduser('~/ray_bootstrap_config.yaml')).read())"
    )
    env = os.environ | {"HOME": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == "{}\n"
    assert not (tmp_path / "ray_bootstrap_config.yaml").exists()
