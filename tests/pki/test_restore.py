"""A restore loses no enrolment that a vehicle can prove, and no decision that a server has seen."""

import random
import shutil
import time

import pytest

from defend_cli.main import main
from pki import keys
from pki import messages as m
from pki.certificates import Role
from pki.crl import Crl
from pki.crl_follower import LAST_CRL, CrlFollower
from pki.decisions import State
from pki.holder import Holder
from pki.wallet import enrol


def back_up(served):
    assert main(["pki", "backup", str(served.pki.folder), "--out", f"{served.folder}/backup"]) == 0


def restore(served, *options):
    new = served.folder / f"restored-{served.pki.folder.name}"
    assert main(["pki", "restore", f"{served.folder}/backup", "--out", str(new), *options]) == 0
    served.restart(new)


def follow(served, current=None, campaign=None):
    """The next CRL, as a gateway that has just started gets and checks it."""
    campaign = campaign or served.campaign
    follower = CrlFollower(Holder.open(served.folder / "server", Role.SERVER), campaign)
    if not (pem := follower.fetch(served.client, current).pem):
        return current
    crl = Crl.parse(pem, served.trust, campaign)
    crl.check_follows(current, time.time())
    return crl


def decide(served, name, state=State.REVOKED):
    served.pki.ra.set_state(name, state, "the reason", time.time())


def test_tags_tickets_and_revocations_of_the_backup_stay(served, refused):
    car, thief = served.vehicle("car"), served.vehicle("thief")
    tag = served.pseudonym(car).subject.name
    decide(served, "thief")
    back_up(served)
    restore(served)
    assert served.pseudonym(car, later=1).subject.name == tag
    with refused("second_identity"):
        served.ticket(car)
    with refused("revoked"):
        served.ticket(thief)


@pytest.mark.parametrize("at_backup", ["unknown", "invited", "another key"])
def test_a_vehicle_that_enrolled_after_the_backup_keeps_its_tag(served, refused, at_backup):
    old = served.vehicle("car") if at_backup == "another key" else None
    if at_backup == "invited":
        holder = served.pki.invite("car", served.folder / "car")
    back_up(served)
    if at_backup != "invited":
        holder = served.pki.invite("car", served.folder / "car")
    token = holder.token_file.read_text().strip()
    enrol(holder)
    tag = served.pseudonym(holder.credential()).subject.name
    restore(served)
    with refused("token"):
        served.client.enrol(token, keys.new_key())
    assert served.pseudonym(holder.credential(), later=1).subject.name == tag
    assert served.pki.ltca.vehicles() == {"car": "enrolled"}
    if old:
        with refused("token", "not enrolled"):
            served.ticket(old, later=2)


@pytest.mark.parametrize("way", ["backup served as it is", "copy of the files restored"])
def test_no_way_back_makes_a_spent_token_work(served, refused, way):
    token = served.pki.ltca.invite("car", time.time())
    if way == "backup served as it is":
        back_up(served)
        served.restart(served.folder / "backup")
    else:
        shutil.copytree(served.pki.folder, served.folder / "backup")
        restore(served)
    with refused("token", "void"):
        served.client.enrol(token, keys.new_key())
    assert served.pki.ltca.vehicles() == {"car": "needs a token"}


def test_a_planned_move_may_keep_its_tokens(served):
    holder = served.pki.invite("car", served.folder / "car")
    back_up(served)
    restore(served, "--keep-tokens")
    enrol(holder)
    assert served.pseudonym(holder.credential())


@pytest.mark.parametrize("seed", range(3))
def test_a_running_server_brings_back_each_vehicles_last_decision(served, seed):
    rng, crl, cars = random.Random(seed), None, {}
    for step in range(16):
        if step == 5:
            back_up(served)
        if (name := f"car-{rng.randrange(5)}") not in cars:
            served.pseudonym(served.vehicle(name))
            cars[name] = State.ADMITTED
        cars[name] = rng.choice([state for state in State if state != cars[name]])
        decide(served, name, cars[name])
        crl = follow(served, crl)
    states, last = served.pki.ltca.vehicles(), served.pki.ra.decisions()[-1]
    restore(served)
    (served.folder / "server" / LAST_CRL).unlink()
    after = follow(served, crl)
    assert (after.standings, after.retired) == (crl.standings, crl.retired)
    for name, state in cars.items():
        assert (served.pki.ltca.vehicles()[name] == states[name]) or state == State.ADMITTED
    assert served.pki.ra.decisions()[-1] == last


@pytest.mark.parametrize("way", ["the next campaign's server", "restore --crl"])
def test_a_revocation_of_an_earlier_campaign_comes_back(served, refused, way):
    back_up(served)
    served.pseudonym(car := served.vehicle("WVWZZZ1KZ6W000001"))
    decide(served, "WVWZZZ1KZ6W000001")
    (path := served.folder / "crl.pem").write_text((crl := follow(served)).pem)
    assert b"WVW" not in crl.sealed
    restore(served, *(["--crl", str(path)] if way == "restore --crl" else []))
    campaign = served.new_campaign()
    if way != "restore --crl":
        assert follow(served, campaign=campaign).standings == {}
    with refused("revoked"):
        served.ticket(car, campaign=campaign)


def test_an_old_crl_undoes_no_later_decision(served):
    served.pseudonym(car := served.vehicle("car"))
    back_up(served)
    decide(served, "car")
    old = follow(served)
    restore(served)
    decide(served, "car", State.RETIRED)
    decide(served, "car", State.ADMITTED)
    assert not any(standing.revoked for standing in follow(served, old).standings.values())
    assert served.pseudonym(car, later=1)


def test_a_crl_that_lost_a_decision_is_refused(served, refused):
    served.pseudonym(served.vehicle("car"))
    back_up(served)
    decide(served, "car")
    before = served.crl()
    restore(served)
    with refused("stale_crl", "lacks"):
        served.crl(have=before.number).check_follows(before, time.time())


def test_a_tag_that_the_backup_never_saw_can_be_reported(served):
    car = served.vehicle("car")
    back_up(served)
    tag = served.pseudonym(car).subject.name
    restore(served)
    served.client.report(served.server, m.Report(campaign=served.campaign, tag=tag, reason=""))
    assert served.crl().standing(tag).revoked


def test_a_restore_only_reads_the_backup_and_refuses_a_damaged_one(served, capsys):
    back_up(served)
    backup = served.folder / "backup"
    before = {path: path.read_bytes() for path in backup.rglob("*") if path.is_file()}
    restore(served)
    assert {path: path.read_bytes() for path in backup.rglob("*") if path.is_file()} == before
    store = backup / "ra/store.sqlite"
    store.write_bytes(before[store][:4096] + b"\xff" * 4096 + before[store][8192:])
    assert main(["pki", "restore", str(backup), "--out", str(served.folder / "new")]) == 2
    assert "store.sqlite" in capsys.readouterr().err and not (served.folder / "new").exists()
