import sqlite3
import stat

import pytest

from defend_cli.main import main
from pki.certificates import Role
from pki.folder import Pki
from pki.holder import Holder


def stored(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_neither_ca_alone_resolves_a_pseudonym(served):
    name = "WVWZZZ1KZ6W000001"
    pseudonym = served.pseudonym(served.vehicle(name))
    tag = pseudonym.subject.name
    ltca, pca = (stored(served.pki.folder / part) for part in ("ltca", "pca"))
    assert name.encode() in ltca and tag.encode() in pca
    assert tag.encode() not in ltca and name.encode() not in pca
    # Nor can either compute the other's half with its own secret.
    link = served.pki.ltca.link(name, served.campaign)
    assert served.pki.ltca.store.keyed_hash(link) != tag
    assert served.pki.pca.store.keyed_hash(f"{served.campaign}:{name}") != link
    assert served.pki.ra.resolve(tag) == name


def test_campaigns_share_neither_tag_nor_link(served):
    car, other = served.vehicle("car"), served.new_campaign()
    tags = {served.pseudonym(car, campaign=c).subject.name for c in (served.campaign, other)}
    assert len({served.pki.pca.link_of(tag)[1] for tag in tags}) == 2


def test_only_the_owner_can_read_keys_and_stores(served):
    served.pseudonym(served.vehicle("car"))
    served.pki.copy_to(served.folder / "backup")
    paths = list(served.folder.rglob("*"))
    assert sum(b"PRIVATE KEY" in p.read_bytes() for p in paths if p.is_file()) == 10
    assert [p for p in paths if stat.S_IMODE(p.stat().st_mode) & 0o077] == []


def test_the_root_key_can_go_offline(served):
    (served.pki.folder / "root").rename(served.folder / "safe")
    served.restart()
    served.new_server("another")
    assert served.pseudonym(served.vehicle("car")).subject.campaign == served.campaign


def test_renewal_keeps_the_key_and_the_hosts(served):
    folder = served.folder / "server"
    assert main(["pki", "server", str(served.pki.folder), "--out", str(folder)]) == 0
    new = served.trust.identify(Holder.open(folder, Role.SERVER).credential().chain, Role.SERVER)
    old = served.trust.identify(served.server.chain, Role.SERVER)
    assert (new.key, new.subject) == (old.key, old.subject)
    assert new.end > old.end


def test_list_shows_states_tags_and_reasons_as_text(served, capsys):
    tag, pki = served.pseudonym(served.vehicle("car")).subject.name, str(served.pki.folder)
    main(["pki", "revoke", pki, tag, "--reason", "stolen\x1b[2J"])
    main(["pki", "list", pki, "--campaign", served.campaign])
    shown = capsys.readouterr().out
    assert ["car", "revoked", tag] in map(str.split, shown.splitlines())
    assert "stolen\\x1b[2J" in shown


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("init pki", "not empty"),
        ("init new --host a:1", "no port"),
        ("init new --lifetime 0", "lifetime"),
        ("list server", "defend pki init"),
        ("enroll pki ../x --out x", "no valid name"),
        ("enroll pki car --out server", "holds credentials of server"),
        ("server pki --name new --out new", "host name"),
        ("revoke pki nobody", "no vehicle"),
        ("reinstate pki car", "not revoked"),
        ("heads pki --out heads.json", "no server has lodged"),
        ("backup pki --out server", "not empty"),
        ("enroll pki --out x", "NAME or --csv"),
        ("restore server --out new", "defend pki backup"),
        ("restore pki --out new --crl pki/root.pem", "root.pem: the CRL is damaged"),
        ("serve pki --listen nowhere", "HOST:PORT"),
    ],
)
def test_a_wrong_command_says_why_and_changes_nothing(
    served, capsys, monkeypatch, command, message
):
    monkeypatch.chdir(served.folder)
    served.vehicle("car")
    before = sorted(served.folder.rglob("*"))
    assert main(["pki", *command.split()]) == 2
    assert message in capsys.readouterr().err
    assert sorted(served.folder.rglob("*")) == before


def test_a_store_of_a_later_release_is_not_touched(served):
    sqlite3.connect(served.pki.ltca.store.path).execute("PRAGMA user_version = 2")
    with pytest.raises(ValueError, match="format 2"):
        Pki(served.pki.folder)
