"""`defend vehicle`"""

import argparse
import json
from collections.abc import Iterator
from typing import Any

from client.settings import VehicleSettings
from defend_cli.options import add_settings, read_settings
from defend_cli.text import paragraph, table
from defend_common.errors import InputError

_SHOWN_VERDICTS = 10
_ACTIVITIES = {
    "connecting": "is connecting",
    "waiting": "is waiting",
    "training": "takes part in the rounds",
    "no images": "has no labelled images to train on, and only fetches models",
    "cannot train": "cannot train in this campaign, as its log explains, and only fetches models",
    "finished": "waits for the next release or campaign",
    "paused": "is paused",
}
_RELEASED = {"gate": "released", "hand": "released by hand", "rollback": "restored by a rollback"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, VehicleSettings)
    parser.add_argument(
        "--status", action="store_true", help="show the vehicle's state, models and verdicts"
    )
    parser.add_argument("--json", action="store_true", help="with --status: print JSON")


def run(args: argparse.Namespace) -> None:
    if args.status:
        from client.status import vehicle_status

        # It reads folders and calls nobody, so it can do without the server's address.
        folders = read_settings(args, VehicleSettings, {"server": "localhost:1"})
        status = vehicle_status(folders.credentials, folders.out)
        print(json.dumps(status, indent=2) if args.json else status_text(status))
        return
    if args.json:
        raise InputError("--json goes with --status; for logs in JSON, give --log-format json")
    settings = read_settings(args, VehicleSettings)
    from client.agent import run_vehicle
    from defend_common.processes import run_until_stopped

    run_until_stopped(run_vehicle(settings))


def status_text(status: dict[str, Any]) -> str:
    """`vehicle_status` for a person."""
    text = "\n".join(map(paragraph, _sentences(status)))
    rows = [
        (verdict["campaign"][:8], verdict["round"], verdict["status"], verdict["reason"])
        for verdict in status["verdicts"][-_SHOWN_VERDICTS:]
    ]
    return f"{text}\n\n{table(('Campaign', 'Round', 'Verdict', 'Reason'), rows)}" if rows else text


def _sentences(status: dict[str, Any]) -> Iterator[str]:
    yield f"The vehicle {_ACTIVITIES[status['activity']] if status['running'] else 'is stopped'}."
    if status["campaign"]:
        yield "Campaign {campaign}: round {round} of {rounds}. Its tag there is {tag}.".format(
            **status
        )
    declined = status["declined"]
    lines = {
        "Trouble": status["exclusion"] or status["trouble"],
        "Images": _counts(status["images"]),
        "Set aside, until a campaign has the class": _counts(status["set_aside"]),
        "Model": _model(status["model"]) or "none yet",
        "Previous model": _model(status["previous"]),
        "Held back by the server": status["held"],
        "Declined the latest release": declined and declined["reason"],
    }
    yield from (f"{label}: {text}" for label, text in lines.items() if text)


def _counts(files: dict[str, int]) -> str:
    return ", ".join(f"{count} of {name}" for name, count in files.items())


def _model(model: dict[str, Any] | None) -> str:
    if not model:
        return ""
    if model["problem"]:
        return f"{model['path']}, not verified: {model['problem']}"
    return f"{model['path']}, {model['sha256'][:12]}, {_RELEASED[model['how']]}, signature good"
