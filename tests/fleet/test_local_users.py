"""Another user of the server's or the vehicle's machine can drive no Flower program."""

import os
import subprocess
import sys
import time

import httpx
import pytest
from cryptography.hazmat.primitives.serialization import load_ssh_private_key

from defend_wire import node_proof
from defend_wire.flower import FLEET
from pki import keys

TRAINING = {"lifetime": 86_400, "vehicles": 1}
NOBODY = 65534
ASK_FOR_HEALTH = """
import os, socket, sys
os.setgroups([]), os.setgid(int(sys.argv[1])), os.setuid(int(sys.argv[1]))
connection = socket.socket(socket.AF_UNIX)
connection.connect(sys.argv[2])
connection.sendall(b"GET /health HTTP/1.1\\r\\nHost: localhost\\r\\n\\r\\n")
print(connection.recv(12).decode())
"""


def ports(*processes):
    connections = [each for process in processes for each in process.net_connections()]
    return [each.laddr.port for each in connections if each.status == "LISTEN"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as a second user")
@pytest.mark.parametrize("program", ["flower-superlink", "flower-supernode"])
def test_a_second_user_cannot_open_the_socket_of_a_flower_program(training, program):
    training.await_real_replies()
    party = training.fleet.server if program == "flower-superlink" else training.vehicles[0]
    (path,) = {each.laddr for each in party.child(program).net_connections("unix") if each.laddr}

    def ask_as(user):
        command = [sys.executable, "-IS", "-c", ASK_FOR_HEALTH, str(user), path]
        return subprocess.run(command, capture_output=True, text=True)

    assert ask_as(0).stdout == "HTTP/1.1 200\n"
    assert "PermissionError" in ask_as(NOBODY).stderr


def test_a_vehicles_one_port_serves_only_the_holder_of_its_node_key(training):
    training.await_real_replies()
    agent = training.vehicles[0].process
    (port,) = ports(agent, *agent.children(recursive=True))
    (key_file,) = training.holders[0].folder.glob("campaigns/*/node.key")
    own, now = load_ssh_private_key(key_file.read_bytes(), None), time.time()

    def status(method, proof):
        url = f"https://127.0.0.1:{port}{FLEET.http_path(method)}"
        return httpx.post(url, headers=proof, verify=False, trust_env=False).status_code

    assert status("SendNodeHeartbeat", node_proof.make(own, now)) == 200
    for proof in {}, node_proof.make(keys.new_key(), now), node_proof.make(own, now - 999):
        assert status("DeactivateNode", proof) == status("PullMessages", proof) == 401
    training.play()
    training.play()
