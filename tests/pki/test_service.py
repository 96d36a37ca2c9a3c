import grpc
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pki import messages as m
from pki import tls
from pki.certificates import DAY, Role, Subject, self_signed
from pki.client import PkiClient
from pki.rate import RateLimit
from pki.service import MAX_REQUEST_BYTES, serve
from pki.trust import Trust

METHODS = "Ltca/Enrol Ltca/Ticket Pca/Pseudonym Pca/Crl Ra/Campaign Ra/Open Ra/Report Ra/Lodge"
METHODS += " Ra/Recover Ra/RevokedServers"


def test_a_wrong_ca_a_wrong_host_and_an_outage_are_told_apart(served, refused):
    stranger = Trust(self_signed(Subject(Role.ROOT, "other"), DAY).certificate)
    with refused("foreign", "wrong CA"):
        PkiClient(served.address, stranger).campaign("server")
    with refused("host_name", "wrong host name"):
        PkiClient(served.address.replace("127.0.0.1", "localhost"), served.trust).campaign("server")
    served.stop()
    with refused("unreachable", "cannot reach the PKI"):
        PkiClient(served.address, served.trust).campaign("server")


def test_a_port_in_use_is_not_shared(served):
    with pytest.raises(OSError, match="in use"):
        serve(served.pki, served.address)


def test_an_oversized_request_is_refused(served, refused):
    with refused("oversized"):
        served.client.call("Ra/Campaign", m.CampaignQuery(server="x" * MAX_REQUEST_BYTES), m.Done)


def test_a_flood_is_refused(served, refused):
    served.restart(rate=0.01)
    served.client.campaign("server")
    with refused("rate"):
        served.client.campaign("server")


def test_a_bucket_allows_its_burst_and_then_its_rate_for_each_caller(refused):
    limit = RateLimit(2)
    for _ in range(8):
        limit.check("a", 100)
    with refused("rate"):
        limit.check("a", 100)
    limit.check("b", 100)
    limit.check("a", 100.5)
    with refused("rate"):
        limit.check("a", 100.5)


def test_a_certificate_is_valid_from_its_start_up_to_its_end(served, refused):
    pseudonym = served.pseudonym(served.vehicle("car"))
    pseudonym.check_time(pseudonym.start)
    pseudonym.check_time(pseudonym.end - 0.001)
    for moment in (pseudonym.start - 0.001, pseudonym.end):
        with refused("expired"):
            pseudonym.check_time(moment)


def test_a_holder_cannot_issue_certificates_nor_a_ca_anothers(served, refused):
    subject = Subject(Role.PSEUDONYM, "0" * 32, served.campaign)
    for issuer in (served.vehicle("car"), served.server, served.pki.ltca.credential):
        with refused("foreign"):
            served.trust.identify(issuer.certify(subject, DAY).chain, Role.PSEUDONYM)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=100)
@given(data=st.data(), method=st.sampled_from(METHODS.split()))
def test_a_damaged_request_gets_a_reason(served, data, method):
    body = m.Opening(campaign="0" * 32).model_dump_json()
    signed = m.Signed(body=body, signature="AAAA", chain=served.server.chain)
    whole = signed.model_dump_json().encode()
    at, noise = data.draw(st.integers(0, 500)), data.draw(st.binary(max_size=4))
    credentials = grpc.ssl_channel_credentials(served.trust.pem.encode())
    with (
        grpc.secure_channel(served.address, credentials, tls.CLIENT_OPTIONS) as channel,
        pytest.raises(grpc.RpcError) as caught,
    ):
        channel.unary_unary(f"/defend.pki.{method}")(whole[:at] + noise + whole[at + 1 :])
    assert tls.from_status(caught.value).reason in ("malformed", "forged", "foreign", "role")
