"""Runs a stock Flower program with its HTTP API on a Unix socket, and on no port.

That API asks for no credentials, and every local user can reach a port on loopback. A socket in a
private folder is its owner's alone. Flower has no option for one, so it is set on uvicorn.
"""

import sys
from importlib.metadata import distribution
from typing import Any

import uvicorn


def main(program: str, socket: str, *arguments: str) -> None:
    """Run `flower-superlink` or `flower-supernode`."""
    configure = uvicorn.Config.__init__

    def configure_on_socket(self: uvicorn.Config, *args: Any, **options: Any) -> None:
        options["uds"] = socket
        configure(self, *args, **options)

    uvicorn.Config.__init__ = configure_on_socket  # type: ignore[method-assign]
    sys.argv = [program, *arguments]
    distribution("flwr").entry_points[program].load()()


if __name__ == "__main__":
    main(*sys.argv[1:])
