"""Exits with 0 if a container is healthy. It runs often, so it imports none of the project.

healthcheck.py listens HOST:PORT...   each address takes connections
healthcheck.py pseudonym CREDENTIALS  the vehicle holds a pseudonym for this moment
"""

import json
import socket
import sys
import time
from pathlib import Path


def listens(*addresses: str) -> None:
    for host, _, port in (address.rpartition(":") for address in addresses):
        socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()


def pseudonym(credentials: str) -> None:
    campaign = json.loads(Path(credentials, "campaign.json").read_bytes())
    slot = int(time.time() // campaign["lifetime"])
    Path(credentials, "campaigns", campaign["id"], f"{slot}.pem").stat()


if __name__ == "__main__":
    try:
        {"listens": listens, "pseudonym": pseudonym}[sys.argv[1]](*sys.argv[2:])
    except OSError as error:
        sys.exit(f"unhealthy: {error}")
