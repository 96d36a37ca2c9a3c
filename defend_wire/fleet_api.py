"""The gateway's gRPC methods, most of which are those of Flower's internal Fleet service."""

import io
import zipfile
from importlib.metadata import version

PROTOCOL = 2
"""The version of the calls and messages. Raise it when the two ends can no longer be mixed."""
PROTOCOL_HEADER, RELEASE_HEADER = "defend-protocol", "defend-release"
VERSIONS = {PROTOCOL_HEADER: str(PROTOCOL), RELEASE_HEADER: version("defend-fl")}
"""The metadata of each call and each answer. Protocol 1 sent none."""

FLEET = "/flwr.proto.Fleet/"
PLAN = "/defend.Gateway/Plan"
NEWS = "/defend.Gateway/News"
DOWNLOAD = "/defend.Gateway/Download"
METHODS = (
    "ActivateNode",
    "DeactivateNode",
    "SendNodeHeartbeat",
    "PullMessages",
    "PushMessages",
    "GetRun",
    "GetFab",
    "PullObject",
    "PushObject",
    "ConfirmMessageReceived",
)
"""All of the Fleet service that a vehicle may call."""

OFFSET_HEADER, SIZE_HEADER = "defend-offset", "defend-size"
"""Metadata for moving something large in pieces. Without them it moves whole.

On a download they ask for at most `size` bytes of the answer, from `offset`. On `PushObject` they
say that the content belongs at `offset` in an object of `size` bytes.
"""

MAX_MESSAGE_BYTES = 6 * 2**20  # Flower cuts arrays into chunks of 5 MiB
HOLD_SECONDS = 60
"""How long the gateway holds a pull for which it has no message."""

_PROJECT = """\
[project]
name = "defend-fleet"
version = "1.0.0"

[tool.flwr.app]
publisher = "defend"

[tool.flwr.app.components]
serverapp = "server.app:make_server_app"
clientapp = "client.app:make_client_app"
"""


def mismatch(vehicle: int, server: int) -> str:
    """What to tell a vehicle whose protocol is not its server's."""
    older = "this vehicle" if vehicle < server else "the server"
    return (
        f"this vehicle speaks protocol {vehicle} and the server protocol {server}: "
        f"upgrade defend on {older}"
    )


def bundle() -> bytes:
    """The one app bundle that a vehicle accepts. It holds no code: both apps are installed."""
    content, entry = io.BytesIO(), zipfile.ZipInfo("pyproject.toml")
    entry.create_system = 3  # the same bytes on every platform
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(entry, _PROJECT)
    return content.getvalue()
