"""`defend vehicle`"""

import argparse

from client.settings import VehicleSettings
from defend_cli.options import add_settings, read_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, VehicleSettings)


def run(args: argparse.Namespace) -> None:
    settings = read_settings(args, VehicleSettings)
    from client.agent import run_vehicle
    from defend_common.processes import run_until_stopped

    run_until_stopped(run_vehicle(settings))
