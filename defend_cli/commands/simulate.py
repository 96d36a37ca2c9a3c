"""`defend simulate`"""

import argparse
from pathlib import Path

from pydantic import Field

from defend_cli.options import add_settings, read_settings
from defend_cli.outcome import outcome_table
from testbed.settings import SimulationSettings


class Options(SimulationSettings):
    """A simulation, and where it goes."""

    out: Path = Field(description="The run folder.")
    resume: bool = Field(False, description="Continue the run in that folder, with its settings.")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, Options)


def run(args: argparse.Namespace) -> None:
    options = read_settings(args, Options)
    from server.store import RunFolder

    if options.resume and (options.out / "run.json").exists():
        options = read_settings(args, Options, base=RunFolder(options.out).settings)
    from testbed.simulation import simulate

    given = options.model_dump(exclude={"out", "resume"}, exclude_unset=True)
    settings = SimulationSettings.model_validate(given)
    simulate(settings, options.out, options.resume)
    print(outcome_table({options.defense: RunFolder(options.out)}))
