"""Runs docs/tutorial.md as written, outside the checkout, on real road images.

It takes minutes, uses the tutorial's fixed ports and needs ResNet-18's weights, so it runs only
with DEFEND_TEST_TUTORIAL=1. The new environment borrows the running one's libraries, and pip
downloads nothing. The git URL installs the last commit.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.skipif(
    not os.environ.get("DEFEND_TEST_TUTORIAL"), reason="slow; set DEFEND_TEST_TUTORIAL=1"
)


def prepare_environment(home):
    """The tutorial's own `python3 -m venv` keeps what it finds in `home`."""
    venv.create(home, symlinks=True, with_pip=True)
    subprocess.run([home / "bin/pip", "uninstall", "-qy", "setuptools"], check=True)  # too old
    # Through a path file and not through links, so that pip cannot write to what is borrowed.
    site = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    for script in Path(sysconfig.get_path("scripts")).glob("fl*"):
        body = script.read_text().partition("\n")[2]
        (home / "bin" / script.name).write_text(f"#!{home}/bin/python\n{body}")
        (home / "bin" / script.name).chmod(0o755)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_tutorial_runs_as_written(source, shared_data, tmp_path):
    for port in 8443, 9443, 9464:
        socket.create_server(("127.0.0.1", port)).close()  # raises if another program has it
    url = f"git+file://localhost{ROOT}"  # older pips refuse a git URL without a host
    if source == "wheel":
        build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist"]
        subprocess.run(build, cwd=ROOT, check=True)
        url = next(tmp_path.glob("dist/*.whl")).as_uri()
    for name in "asphalt", "gravel":
        shutil.copytree(shared_data / "pavements" / name, tmp_path / "roads" / name)
    prepare_environment(tmp_path / ".venv")
    blocks = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.M | re.S)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    # To pip, a "0" here means --no-build-isolation.
    environment |= {"DEFEND": url, "PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}
    script = "trap 'jobs -p | xargs -r kill' EXIT\n" + "".join(blocks)
    subprocess.run(["bash", "-e", "-c", script], cwd=tmp_path, env=environment, check=True)

    status = [tmp_path / ".venv/bin/defend", "status", tmp_path / "runs/summer", "--json"]
    summer = json.loads(subprocess.check_output(status, env=environment))
    assert summer["gacc"] > 0.85 and summer["gate"]["images"] == "test"
    newest = tmp_path / ("runs/summer" if summer["gate"]["ship"] else "runs/spring")
    released = (newest / "release.safetensors").read_bytes()
    assert (tmp_path / "car-1/model.safetensors").read_bytes() == released
