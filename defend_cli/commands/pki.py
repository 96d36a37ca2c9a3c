"""`defend pki`"""

import argparse
import signal
import threading
import time
from collections.abc import Callable
from pathlib import Path

from defend_cli.text import table
from pki.address import join_address, split_address
from pki.certificates import Role, moment
from pki.folder import Pki, PkiSettings
from pki.heads import write_heads
from pki.ltca import TOKEN_DAYS
from pki.rate import PKI_RATE

Action = Callable[[Pki, argparse.Namespace], None]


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
    argument("--listen", metavar="HOST:PORT", help="default: 0.0.0.0, and the port of `init`")
    argument(
        "--rate",
        type=_positive,
        default=PKI_RATE,
        help="the most calls a second from one IP address; default: %(default)g",
    )

    argument = add("enroll", _enroll, "write a vehicle's folder, with a one-time token")
    argument("name", metavar="NAME", help="the vehicle's long-term name")
    out(argument, "FOLDER", "for `defend vehicle --credentials`")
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

    for name, text in ("revoke", "put a vehicle out"), ("reinstate", "let a vehicle back in"):
        argument = add(name, _revoke if name == "revoke" else _reinstate, text)
        argument("vehicle", metavar="VEHICLE", help="its name, or one of its link tags")
        argument("--reason", default="", metavar="TEXT", help="for the record")

    argument = add(
        "heads", _heads, "write the signed heads of a campaign's log, for `defend audit`"
    )
    argument("--campaign", metavar="ID", help="default: the one that was opened last")
    out(argument, "FILE", "for `defend audit --head`")

    out(add("backup", _copy, "copy the PKI, also while it is served"), "BACKUP", "a new folder")
    out(add("restore", _copy, "make a PKI from a backup", "BACKUP"), "DIR", "a new folder")


def run(args: argparse.Namespace) -> None:
    with _create(args) if args.act is _init else Pki(args.folder) as pki:
        args.act(pki, args)


def _positive(text: str) -> float:
    try:
        if 0 < float(text) <= 1e6:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} must be a number above 0, and at most a million")


def _create(args: argparse.Namespace) -> Pki:
    from defend_common.config import validate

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
    print(f"PKI on {address}", flush=True)
    while not stop.wait(1):
        pki.ra.apply_decisions()  # those of a command that was killed half-way
    server.stop(2).wait()


def _enroll(pki: Pki, args: argparse.Namespace) -> None:
    state = pki.ltca.vehicles().get(args.name)
    pki.invite(args.name, args.out, args.days)
    print(f"Copy {args.out} to {args.name}. Its token works once, within {args.days:g} days.")
    if state in ("enrolled", "revoked"):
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
        (moment(d.time), d.vehicle, "revoked" if d.revoked else "reinstated", d.asked_by, d.reason)
        for d in pki.ra.decisions()
    ]:
        tables.append(table(["time", "vehicle", "decision", "asked by", "reason"], decisions))
    print("\n\n".join(tables))


def _revoke(pki: Pki, args: argparse.Namespace) -> None:
    print(f"Revoked {pki.ra.set_revoked(args.vehicle, True, args.reason, time.time())}.")


def _reinstate(pki: Pki, args: argparse.Namespace) -> None:
    print(f"Reinstated {pki.ra.set_revoked(args.vehicle, False, args.reason, time.time())}.")


def _heads(pki: Pki, args: argparse.Namespace) -> None:
    campaign = args.campaign or next((row[0] for row in reversed(pki.ra.campaigns())), "")
    if not (heads := pki.ra.heads(campaign)):
        raise ValueError(f"no server has lodged a head{f' of {campaign!r}' if campaign else ''}")
    write_heads(args.out, heads)
    print(f"Wrote {len(heads)} heads of campaign {campaign} to {args.out}.")


def _copy(pki: Pki, args: argparse.Namespace) -> None:
    pki.copy_to(args.out)
    print(f"Copied the PKI, with its private keys, to {args.out}.")
