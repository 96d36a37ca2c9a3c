"""The `defend` command. Only the chosen command's module is imported."""

import importlib
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from defend_cli.extras import advice
from defend_cli.parser import Parser, add_log_format
from defend_common import logs
from defend_common.errors import InputError

COMMANDS = {
    "demo": "compare attack-free, attacked and defended training; needs no data",
    "simulate": "train with a simulated fleet",
    "sweep": "train a grid of runs, and tabulate them",
    "testbed": "train with a PKI, a server and vehicles as real processes on this machine",
    "pki": "make and run the PKI; enrol, revoke and reinstate vehicles",
    "server": "train with real vehicles",
    "vehicle": "take part in a server's training with this vehicle's images",
    "release": "ship a run's model by hand, or roll it back",
    "audit": "verify the signed log of a run on real vehicles",
    "status": "show how a live or finished run stands",
    "explain": "show why a vehicle was accepted, struck or excluded",
    "report": "write one HTML page for a run, a comparison or a sweep",
    "export": "write a run's model as ONNX or safetensors",
    "predict": "classify images with an exported model",
    "evaluate": "measure models on labelled images, and compare them",
    "labels": "list the images whose labels a model doubts",
    "data": "inspect a folder, archive or CSV of images",
}
LONG_RUNNING = ("simulate", "sweep", "testbed", "server", "vehicle")


def build_parser(loaded: Sequence[str]) -> Parser:
    """The parser, with the options of the `loaded` commands alone."""
    parser = Parser(
        prog="defend", description="Federated learning that stays right when vehicles lie."
    )
    parser.add_argument("--version", action="version", version=f"defend {version('defend-fl')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in loaded:
            module = importlib.import_module(f"defend_cli.commands.{name}")
            module.add_arguments(command)
            command.set_defaults(run_command=module.run)
            if name in LONG_RUNNING:
                add_log_format(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    argv = sys.argv[1:] if argv is None else list(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show
    logs.log_briefly()
    try:
        args = build_parser(argv[:1]).parse_args(argv)
        if "log_format" in args:
            if args.log_format:
                os.environ[logs.FORMAT_VARIABLE] = args.log_format
            logs.log_as_service()
        return args.run_command(args) or 0
    except ModuleNotFoundError as error:
        missing = advice(argv[0], error)
        return logs.log_failure(InputError(missing) if missing else error)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        sys.stdout = io.StringIO()
        return 141
    except Exception as error:
        return logs.log_failure(error)
    except KeyboardInterrupt:
        logs.log.warning("defend: interrupted")
        return 130
