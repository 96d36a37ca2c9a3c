import time

import pytest

from defend_cli.main import main
from pki import keys
from pki import messages as m
from pki.crl import Crl, Decisions, issue_crl
from pki.folder import Pki
from pki.trust import sign


def report(served, tag, by=None, since=0):
    body = m.Report(campaign=served.campaign, tag=tag, since=since, reason="flips labels")
    served.client.report(by or served.server, body)


def test_a_report_revokes_every_pseudonym_and_stops_tickets(served, refused):
    car, other = served.vehicle("car"), served.vehicle("other")
    held = [served.pseudonym(car, later) for later in (0, 1)]
    spare, innocent = served.ticket(car, later=2), served.pseudonym(other)
    report(served, held[0].subject.name)
    crl = served.crl()
    assert crl.serials == {pseudonym.serial for pseudonym in held}
    crl.check(innocent, time.time())
    with refused("revoked"):
        crl.check(held[1], time.time())
    with refused("revoked"):
        served.ticket(car, later=3)
    with refused("revoked"):
        served.client.pseudonym(spare, keys.new_key())
    with refused("revoked"):
        served.ticket(car, campaign=served.new_campaign())
    with refused("revoked"):
        served.ticket(served.vehicle("car"), later=3)  # enrolled anew


def test_only_the_campaigns_server_may_report(served, refused):
    victim = served.pseudonym(served.vehicle("victim")).subject.name
    car = served.vehicle("car")
    pseudonym = served.client.pseudonym(served.ticket(car), keys.new_key())
    rival = served.new_server("rival")
    for reporter, reason in (car, "role"), (pseudonym, "role"), (rival, "forbidden"):
        with refused(reason):
            report(served, victim, by=reporter)
    with refused("forbidden"):
        served.client.open_campaign(rival, served.campaign)
    served.client.open_campaign(rival, own := "1" * 32)
    with refused("unknown"):
        served.client.report(rival, m.Report(campaign=own, tag=victim, reason=""))
    assert served.pki.ltca.vehicles()["victim"] == "enrolled"


def test_a_signature_serves_one_purpose_for_a_short_time(served, refused):
    tag = served.pseudonym(served.vehicle("car")).subject.name
    with refused("malformed"):
        served.client.call("Ra/Open", sign(served.server, m.CrlQuery(campaign=tag)), m.Done)
    with refused("clock"):
        old = m.Report(campaign=served.campaign, tag=tag, reason="", time=time.time() - 600)
        served.client.report(served.server, old)


def test_reinstatement_outlasts_an_old_report_but_not_a_new_one(served):
    car = served.vehicle("car")
    pseudonym = served.pseudonym(car)
    report(served, tag := pseudonym.subject.name)
    with Pki(served.pki.folder) as operator:
        assert operator.ra.set_revoked(tag, False, "camera repaired", time.time()) == "car"
    report(served, tag)
    served.crl().check(pseudonym, time.time())
    assert served.pseudonym(car, later=1).subject.name == tag
    report(served, tag, since=served.crl().standing(tag).number)
    assert [(bool(d.state), d.asked_by, d.reason) for d in served.pki.ra.decisions()] == [
        (True, "server server", "flips labels"),
        (False, "operator", "camera repaired"),
        (True, "server server", "flips labels"),
    ]


def test_a_decision_that_a_crash_interrupted_is_carried_out_at_the_start(served, monkeypatch):
    pseudonym = served.pseudonym(served.vehicle("car"))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("pki.pca.Pca.set_standing", lambda *_: 1 / 0)
        served.pki.ra.set_revoked("car", True, "", time.time())
    assert not served.crl().serials
    served.restart()
    assert served.crl().serials == {pseudonym.serial}


def test_an_older_or_stale_crl_is_refused(served, refused):
    pseudonym, old = served.pseudonym(served.vehicle("car")), served.crl()
    assert served.client.crl(served.server, served.campaign, have=old.number).pem == ""
    served.pki.ra.set_revoked("car", True, "", time.time())
    new = served.crl()
    new.check_follows(old, time.time())
    with refused("stale_crl", "older"):
        old.check_follows(new, time.time())
    with refused("stale_crl", "stale"):
        new.check_follows(old, new.expires)
    with refused("stale_crl"):
        old.check(pseudonym, old.expires)


def test_a_crl_is_replaced_before_it_is_stale(served):
    crl = served.crl()
    number, _ = served.pki.ra.crl(served.campaign, (time.time() + crl.expires) / 2)
    assert number > crl.number


def test_a_crl_must_be_the_pcas_and_for_this_campaign(served, refused):
    pca, validity = served.pki.pca.credential, (time.time(), time.time() + 60)
    decisions = Decisions(campaign=served.campaign, tags=[], sealed=b"")
    with refused("campaign"):
        Crl.parse(served.crl().pem, served.trust, "0" * 32)
    with refused("role"):
        pem = issue_crl(served.server, 1, validity, [], decisions)
        Crl.parse(pem, served.trust, served.campaign)
    with refused("forged"):
        pem = issue_crl(type(pca)(keys.new_key(), pca.chain), 1, validity, [], decisions)
        Crl.parse(pem, served.trust, served.campaign)


def test_a_lodged_head_is_never_replaced(served, refused):
    def head(sha256, by=served.server):
        return sign(by, m.Head(campaign=served.campaign, entries=3, sha256=64 * sha256))

    served.client.lodge(first := head("a"))
    served.client.lodge(head("a"))
    with refused("forged"):
        served.client.lodge(head("b"))
    with refused("role"):
        served.client.lodge(head("b", served.vehicle("car")))
    assert served.pki.ra.heads(served.campaign) == [first]


def test_a_retired_vehicle_is_out_and_is_not_called_revoked(served, refused, capsys):
    car, folder = served.vehicle("car"), str(served.pki.folder)
    pseudonym = served.pseudonym(car)
    assert main(["pki", "retire", folder, "car", "--reason", "sold"]) == 0
    report(served, tag := pseudonym.subject.name, since=served.crl().standing(tag).number)
    assert served.crl().retired == {tag} and served.crl().serials == {pseudonym.serial}
    with refused("revoked", "retired"):
        served.crl().check(pseudonym, time.time())
    with refused("revoked", "retired"):
        served.ticket(car, later=1)
    assert main(["pki", "list", folder]) == 0
    shown = capsys.readouterr().out
    assert ["car", "retired"] in map(str.split, shown.splitlines()) and "revoked" not in shown
    assert main(["pki", "reinstate", folder, "car"]) == 0
    assert served.pseudonym(car, later=1) and not served.crl().retired
