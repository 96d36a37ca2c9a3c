"""What can be checked of the images and units without an engine or an init system."""

import configparser
import json
import shlex
import sysconfig
import tomllib

import pytest

from defend_cli.main import build_parser

IMAGES = ["pki", "server", "vehicle", "vehicle-cuda"]


def parse(arguments):
    return build_parser(arguments[:1]).parse_args(arguments)


@pytest.mark.parametrize("image", [*IMAGES, "testbed-setup"])
def test_no_image_runs_as_root(stages, image):
    assert stages[image]["USER"] == "10001:10001"


@pytest.mark.parametrize("image", IMAGES)
def test_default_commands_parse(stages, image):
    command = json.loads(stages[image]["CMD"])
    assert image.startswith(command[0]) and parse(command).run_command


def test_the_build_context_has_every_module_and_no_key(root):
    lines = (root / ".dockerignore").read_text().splitlines()
    listed = [path for line in lines if line.startswith("!") for path in root.glob(line[1:])]
    included = {file for path in listed for file in (path, *path.rglob("*"))}
    wheel = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    packages = wheel["targets"]["wheel"]["packages"]
    assert {file for name in packages for file in (root / name).rglob("*.py")} <= included
    assert {"*", "**/*.pem", "**/*.key"} <= set(lines)


def test_vehicles_share_a_network_with_the_gateway_and_the_pki_alone(compose):
    services = compose["services"]
    cars = {name for name in services if name.startswith("car-")}
    assert all(list(services[car]["networks"]) == ["fleet"] for car in cars)
    on_fleet = {name for name, s in services.items() if "fleet" in s.get("networks", {})}
    assert on_fleet == cars | {"pki", "server"} and compose["networks"]["fleet"]["internal"]
    host = parse(
        services["server"]["command"].replace("${DEFEND_ROUNDS:-20}", "20").split()
    ).metrics.partition(":")[0]
    assert services["server"]["networks"]["monitoring"]["aliases"] == [host]


def test_services_are_confined(compose, root):
    for name, service in compose["services"].items():
        assert service["read_only"] and service["cap_drop"] == ["ALL"]
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        mounts = [volume.split(":") for volume in service["volumes"]]
        if name != "setup":
            assert service["healthcheck"]["test"]
            assert [source for source, *_ in mounts if source in compose["volumes"]] == [name]
        for source, *_, mode in mounts:
            if source not in compose["volumes"]:
                assert mode == "ro" and (root / "docker" / source).exists()


def test_the_setup_image_owns_its_mount_points(compose, stages):
    made = stages["testbed-setup"]["RUN"].partition(";")[0].split()[3:]
    mounts = [volume.partition(":")[2] for volume in compose["services"]["setup"]["volumes"]]
    assert mounts == [f"/testbed/{party}" for party in made]


def test_grafana_does_not_phone_home(root):
    settings = configparser.ConfigParser()
    settings.read(root / "deploy/grafana/grafana.ini")
    for key in "reporting_enabled", "check_for_updates", "check_for_plugin_updates":
        assert not settings.getboolean("analytics", key)


@pytest.mark.parametrize("party", ["pki", "server", "vehicle"])
def test_systemd_accepts_the_unit(run, root, tmp_path, party):
    name = f"defend-{party}.service"
    text = (root / "deploy/systemd" / name).read_text()
    (tmp_path / name).write_text(text.replace("/opt/defend/bin", sysconfig.get_path("scripts")))
    assert name not in run("systemd-analyze", "verify", "--man=no", tmp_path / name)
    unit = dict(line.split("=", 1) for line in text.splitlines() if "=" in line)
    assert parse(shlex.split(unit["ExecStart"])[1:]).run_command
    users = (root / "deploy/systemd/defend.sysusers").read_text()
    assert f"u {unit['User']} " in users
    for group in unit.get("SupplementaryGroups", "").split():  # a missing one fails the start
        assert f"m {unit['User']} {group}\n" in users
