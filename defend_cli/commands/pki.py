"""`defend pki`"""

import argparse
import logging
import signal
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from defend_cli.parser import add_log_format
from defend_cli.text import paragraph, table
from defend_common.config import validate
from defend_common.errors import InputError
from defend_common.spelling import did_you_mean
from pki.address import join_address, split_address
from pki.certificates import Role, check_name, moment
from pki.decisions import State
from pki.folder import Pki, PkiSettings
from pki.heads import write_heads
from pki.ltca import TOKEN_DAYS
from pki.rate import PKI_RATE
from pki.vehicle_list import COLUMNS, read_names

Action = Callable[[Pki, argparse.Namespace], None]
_DONE = {State.ADMITTED: "reinstated", State.REVOKED: "revoked", State.RETIRED: "retired"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def add(name: str, act: Action, text: str, folder: str = "DIR") -> Callable[..., object]:
        action = actions.add_parser(name, help=text, description=text)
        action.add_argument("folder", type=Path, metavar=folder, help="the PKI's folder")
        action.set_defaults(act=act)
        return action.add_argument

    def out(argument: Callable[..., object], metavar: str, text: str) -> None:
        argument("--out", type=Path, required=True, metavar=metavar, help=text)

    default = PkiSettings()
    argument = add("init", _init, "make a root and its three authorities")
    argument(
        "--host", action="append", help="a name of this machine; repeatable; default: localhost"
    )
    argument("--port", type=int, default=default.port, help="default: %(default)s")
    for name, text in ("lifetime", "a pseudonym lasts"), ("crl_lifetime", "a CRL stays fresh"):
        option, value = "--" + name.replace("_", "-"), getattr(default, name)
        argument(
            option,
            type=int,
            default=value,
            metavar="SECONDS",
            help=f"how long {text}; default: {value}",
        )

    argument = add("serve", _serve, "answer vehicles and servers")
    add_log_format(actions.choices["serve"])
    argument("--listen", metavar="HOST:PORT", help="default: 0.0.0.0, and the port of `init`")
    argument(
        "--rate",
        type=_positive,
        default=PKI_RATE,
        help="the most calls a second from one IP address; default: %(default)g",
    )

    argument = add("enroll", _enroll, "write a vehicle's folder, with a one-time token")
    argument("name", nargs="?", metavar="NAME", help="the vehicle's long-term name")
    argument("--csv", type=Path, metavar="FILE", help="in place of NAME: a table of vehicles")
    argument("--column", help=f"the heading of its names; default: one of {', '.join(COLUMNS)}")
    out(argument, "FOLDER", "for `defend vehicle --credentials`; with --csv, FOLDER/NAME is")
    argument(
        "--days",
        type=_positive,
        default=TOKEN_DAYS,
        help="how long the token lasts; default: %(default)g",
    )

    argument = add("server", _server, "write a server's credentials, or renew its certificate")
    argument(
        "--name",
        default="server",
        help="one for each server that runs at the same time; default: %(default)s",
    )
    argument(
        "--host",
        action="append",
        default=[],
        help="a name of the gateway; repeatable; default: those it had",
    )
    out(argument, "FOLDER", "for `defend server --credentials`")
    argument(
        "--days",
        type=_positive,
        default=365,
        help="how long the certificate lasts; default: %(default)g",
    )

    argument = add(
        "list", _list, "show the vehicles, the campaigns, and each decision with its reason"
    )
    argument("--campaign", metavar="ID", help="also show each vehicle's link tag in this campaign")

    for name, state, text in (
        ("revoke", State.REVOKED, "put a vehicle out, as an attacker"),
        ("retire", State.RETIRED, "take a sold or scrapped vehicle out of the fleet"),
        ("reinstate", State.ADMITTED, "let a revoked or retired vehicle back in"),
    ):
        argument = add(name, partial(_decide, state), text)
        argument("vehicle", metavar="VEHICLE", help="its name, or one of its link tags")
        argument("--reason", default="", metavar="TEXT", help="for the record")

    argument = add("revoke-server", _revoke_server, "revoke all certificates that a server has had")
    argument("--name", default="server", help="as for `defend pki server`; default: %(default)s")
    argument("--reason", default="", metavar="TEXT", help="for the record")

    argument = add(
        "heads", _heads, "write the signed heads of a campaign's log, for `defend audit`"
    )
    argument("--campaign", metavar="ID", help="default: the one that was opened last")
    out(argument, "FILE", "for `defend audit --head`")

    out(add("backup", _backup, "copy the PKI, also while it is served"), "BACKUP", "a new folder")
    argument = add("restore", _restore, "make a PKI from a backup", "BACKUP")
    out(argument, "DIR", "a new folder")
    argument(
        "--crl",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="the crl.pem of a run whose server is gone, for its later decisions; repeatable",
    )
    argument(
        "--keep-tokens",
        action="store_true",
        help="keep unused tokens valid; only if the PKI has not been served since the backup",
    )


def run(args: argparse.Namespace) -> None:
    with _open(args) as pki:
        args.act(pki, args)


def _positive(text: str) -> float:
    try:
        if 0 < float(text) <= 1e6:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} must be a number above 0, and at most a million")


def _open(args: argparse.Namespace) -> Pki:
    if args.act is _restore:
        return Pki.restore(args.folder, args.out, args.crl)
    if args.act is not _init:
        return Pki(args.folder)
    values = {name: getattr(args, name) for name in ("port", "lifetime", "crl_lifetime")}
    hosts = {"hosts": args.host} if args.host else {}
    return Pki.create(args.folder, validate(PkiSettings, values | hosts, "options"))


def _init(pki: Pki, args: argparse.Namespace) -> None:
    print(f"Made a PKI for {pki.settings.address} in {args.folder}.")
    print(f"Its root key is needed no more: keep {args.folder / 'root'} offline.")


def _serve(pki: Pki, args: argparse.Namespace) -> None:
    from pki.service import serve

    address = join_address(*split_address(args.listen or f"0.0.0.0:{pki.settings.port}"))
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    server = serve(pki, address, args.rate)
    logging.getLogger("defend").info("PKI on %s", address)
    while not stop.wait(1):
        pki.ra.apply_decisions()  # those of a command that was killed half-way
    server.stop(2).wait()


def _enroll(pki: Pki, args: argparse.Namespace) -> None:
    if (args.name is None) == (args.csv is None):
        raise InputError("give either a vehicle's NAME or --csv FILE")
    if args.csv:
        names = read_names(args.csv, args.column)
        invited = len(pki.invite_all(names, args.out, args.days))
        print(f"Wrote folders for {invited} of {len(names)} vehicles to {args.out}.")
        if invited:
            print(f"Copy each to its vehicle. Its token works once, within {args.days:g} days.")
        if invited < len(names):
            print("The others have a key or a valid token already, or are out: see `list`.")
        return
    state = pki.ltca.vehicles().get(args.name)
    pki.invite(args.name, args.out, args.days)
    print(f"Copy {args.out} to {args.name}. Its token works once, within {args.days:g} days.")
    if state in ("enrolled", "revoked", "retired"):
        print(f"{args.name} is already {state}, and stays so: the token only replaces its key.")


def _server(pki: Pki, args: argparse.Namespace) -> None:
    chain = pki.certify_server(args.name, args.host, args.out, args.days).credential().chain
    server = pki.trust.identify(chain, Role.SERVER)
    print(f"{args.out} is good for {', '.join(server.subject.hosts)} until {moment(server.end)}.")


def _list(pki: Pki, args: argparse.Namespace) -> None:
    vehicles = [[name, state] for name, state in pki.ltca.vehicles().items()]
    if args.campaign:
        pki.ra.owner(args.campaign)
        tags = pki.ra.tags(args.campaign)
        vehicles = [[name, state, tags[name]] for name, state in vehicles]
    tables = [table(["vehicle", "state", "link tag"][: 3 if args.campaign else 2], vehicles)]
    if campaigns := [(id_, server, moment(at)) for id_, server, at in pki.ra.campaigns()]:
        tables.append(table(["campaign", "server", "last opened"], campaigns))
    if decisions := [
        (moment(d.time), d.subject, _DONE[d.state], d.asked_by, d.reason)
        for d in pki.ra.decisions()
    ]:
        tables.append(table(["time", "about", "decision", "asked by", "reason"], decisions))
    print("\n\n".join(tables))


def _decide(state: State, pki: Pki, args: argparse.Namespace) -> None:
    name = pki.ra.set_state(args.vehicle, state, args.reason, time.time())
    print(f"{_DONE[state].capitalize()} {name}.")


def _revoke_server(pki: Pki, args: argparse.Namespace) -> None:
    # The RA knows a server only once it has opened a campaign, and a theft may come before that.
    servers = {server for _, server, _ in pki.ra.campaigns()}
    pki.ra.revoke_server(check_name(args.name), args.reason, time.time())
    if servers and args.name not in servers:
        hint = did_you_mean(args.name, servers) or f", only {', '.join(sorted(servers))}"
        print(f"Check the name: no server {args.name!r} has opened a campaign{hint}")
    print(f"Revoked all certificates of the server {args.name!r} so far.")
    print("`defend pki server` now gives it a new key and certificate.")


def _heads(pki: Pki, args: argparse.Namespace) -> None:
    campaign = args.campaign or next((row[0] for row in reversed(pki.ra.campaigns())), "")
    if not (heads := pki.ra.heads(campaign)):
        raise InputError(f"no server has lodged a head{f' of {campaign!r}' if campaign else ''}")
    write_heads(args.out, heads, pki.ra.crl(campaign, time.time())[1])
    print(f"Wrote {len(heads)} heads of campaign {campaign} to {args.out}.")


def _backup(pki: Pki, args: argparse.Namespace) -> None:
    pki.copy_to(args.out)
    print(f"Copied the PKI, with its private keys, to {args.out}.")


def _restore(pki: Pki, args: argparse.Namespace) -> None:
    names = pki.ltca.settle_tokens(args.keep_tokens)
    print(f"Restored the PKI in {args.out}. Serve it at {pki.settings.address}.")
    print("Vehicles bring back their later enrolments, and servers the later decisions.")
    if names and not args.keep_tokens:
        listed = ", ".join(names[:10]) + (f" and {len(names) - 10} more" if names[10:] else "")
        text = f"These tokens are void, since they may have been used after the backup: {listed}."
        print(paragraph(f"{text} A vehicle that has not enrolled yet needs a new one."))
