"""An argument parser that answers a typing mistake with the nearest valid name."""

import argparse
import re
from collections.abc import Mapping
from typing import Any, NoReturn

from defend_common.errors import FATAL
from defend_common.logs import FORMAT_VARIABLE, FORMATS
from defend_common.spelling import did_you_mean

_INVALID_CHOICE = re.compile(r"argument (\S+): invalid choice: '(.*)' \(choose from (.*)\)")


class Parser(argparse.ArgumentParser):
    """Its subparsers are of the same class, so each level knows its own names."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{**options, "allow_abbrev": False})
        self.commands: Mapping[str, Parser] = {}

    def add_subparsers(self, **options: Any) -> Any:
        subparsers = super().add_subparsers(**options)
        self.commands = subparsers.choices
        return subparsers

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown and unknown[0].startswith("-"):
            option, valid = (
                unknown[0].partition("=")[0],
                re.findall(r"--[\w-]+", self.format_usage()),
            )
            self.error(f"there is no option {option!r}{did_you_mean(option, ['--help', *valid])}")
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        if found := _INVALID_CHOICE.fullmatch(message):
            kind, word, valid = found[1].lstrip("-").lower(), found[2], found[3].replace("'", "")
            hint = did_you_mean(word, valid.split(", ")) or f"; use {valid}"
            message = f"there is no {kind} {word!r}{hint}"
        # The usage of a command with forty options would bury the message.
        self.exit(FATAL, f"defend: error: {message}\nSee `{self.prog} --help`.\n")


def add_log_format(parser: argparse.ArgumentParser) -> None:
    """Mark a command as long-running: its log has times and levels, and may be JSON."""
    parser.add_argument(
        "--log-format",
        choices=FORMATS,
        help=f"The log's format, also of child processes. Default: ${FORMAT_VARIABLE}, or text.",
    )
