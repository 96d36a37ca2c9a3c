"""`defend server`"""

import argparse

from defend_cli.options import add_settings, read_settings
from server.deployment import ServerSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, ServerSettings)


def run(args: argparse.Namespace) -> None:
    settings = read_settings(args, ServerSettings)
    import prometheus_client  # noqa: F401  (a missing extra is reported here, and not by a child)

    from defend_common.processes import run_until_stopped
    from server.supervisor import run_server

    run_until_stopped(run_server(settings))
