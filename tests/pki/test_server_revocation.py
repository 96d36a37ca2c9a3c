import time

from defend_cli.main import main
from pki import messages as m
from pki.certificates import Role
from pki.server_crl import ServerRevocations
from pki.trust import sign
from pki.wallet import Wallet, enrol


def revoke(served):
    assert main(["pki", "revoke-server", str(served.pki.folder), "--reason", "stolen"]) == 0


def test_the_pki_refuses_each_earlier_certificate_and_gives_a_new_key(served, refused):
    stolen = [served.server, served.new_server("server")]
    other = served.new_server("other")
    for _ in range(2):
        revoke(served)
        new = served.new_server("server")
        assert new.key.public_key() != stolen[-1].key.public_key()
        served.client.open_campaign(new, served.campaign)
        for old in stolen:
            with refused("server_revoked"):
                served.client.open_campaign(old, "1" * 32)
            with refused("server_revoked"):
                head = m.Head(campaign=served.campaign, entries=1, sha256="0" * 64)
                served.client.lodge(sign(old, head))
        stolen.append(new)
    served.client.open_campaign(other, "2" * 32)


def test_a_vehicle_hears_of_it_with_its_pseudonyms_and_never_forgets(served, refused):
    enrol(holder := served.pki.invite("car", served.folder / "car"))
    served.pki.copy_to(served.folder / "backup")
    ServerRevocations(holder).check(served.server.certificate)
    revoke(served)
    new = served.new_server("server")
    Wallet(holder, served.client.campaign("server")).refill(time.time())
    served.restart(served.folder / "backup")
    (revocations := ServerRevocations(holder)).refresh()
    revocations.check(new.certificate)
    for form in served.server.certificate, served.trust.identify(served.server.chain, Role.SERVER):
        with refused("server_revoked"):
            revocations.check(form)


def test_a_restored_pki_hears_of_it_from_the_server(served, refused):
    served.pki.copy_to(served.folder / "backup")
    revoke(served)
    stolen, served.server = served.server, served.new_server("server")
    crl = served.crl()
    served.restart(served.folder / "backup")
    served.client.hand_back(served.server, served.campaign, crl.pem, crl.number)
    with refused("server_revoked"):
        served.client.open_campaign(stolen, "1" * 32)


def test_the_list_must_be_the_ras_answer_to_this_request(served, refused, monkeypatch):
    earlier = served.client.call("Ra/RevokedServers", m.ServerQuery(nonce="0" * 32), m.Signed)
    thiefs = sign(served.server, m.RevokedServers(nonce="0" * 32, servers={}))
    for answer, reason in (earlier, "forged"), (thiefs, "role"):
        monkeypatch.setattr(served.client, "call", lambda *_, answer=answer: answer)
        with refused(reason):
            served.client.revoked_servers()
