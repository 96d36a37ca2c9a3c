"""The CRL as other programs read it, and as the first release wrote it."""

import json
import shutil
import subprocess
import time

import pytest
from cryptography import x509
from cryptography.hazmat import asn1
from cryptography.hazmat.primitives import hashes

from pki import keys
from pki.certificates import moment
from pki.crl import Crl, Decisions, Standing


def test_the_crl_names_its_key_and_its_extension_is_der_under_short_arcs(served):
    crl = x509.load_pem_x509_crl(served.crl().pem.encode())
    issuer = served.pki.pca.credential.certificate.extensions
    assert (
        crl.extensions.get_extension_for_class(x509.AuthorityKeyIdentifier).value.key_identifier
        == issuer.get_extension_for_class(x509.SubjectKeyIdentifier).value.digest
    )
    (private,) = (e for e in crl.extensions if isinstance(e.value, x509.UnrecognizedExtension))
    assert not private.critical
    assert max(map(int, private.oid.dotted_string.split("."))) < 2**28  # the limit of RFC 5280
    assert asn1.decode_der(Decisions, private.value.value).campaign == served.campaign


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_openssl_tells_a_revoked_pseudonym_from_a_good_one(served):
    for name in "good", "bad":
        chain = served.client.pseudonym(served.ticket(served.vehicle(name), -1), keys.new_key())
        (served.folder / f"{name}.pem").write_text(chain.chain)
    served.pki.ra.set_revoked("bad", True, "", time.time())
    (served.folder / "crl.pem").write_text(served.crl().pem)
    command = "openssl verify -x509_strict -crl_check -CAfile pki/root.pem -CRLfile crl.pem"
    command += " -no_check_time -untrusted good.pem good.pem bad.pem"
    done = subprocess.run(command.split(), cwd=served.folder, capture_output=True, text=True)
    assert "good.pem: OK" in done.stdout and "certificate revoked" in done.stderr


def test_a_crl_of_the_first_release_is_read_and_recovered_from(served, refused):
    car, pca = served.vehicle("car"), served.pki.pca.credential
    tag, stranger = served.pki.ra.tags(served.campaign)["car"], "0" * 32
    value = {"campaign": served.campaign, "standings": {tag: [True, 7], stranger: [True, 8]}}
    oid = x509.ObjectIdentifier("2.25.209411753318204516972831465780129364417")
    crl = (
        x509.CertificateRevocationListBuilder(pca.certificate.subject, moment(1e9), moment(2e9))
        .add_extension(x509.CRLNumber(9), False)
        .add_extension(x509.UnrecognizedExtension(oid, json.dumps(value).encode()), False)
        .sign(pca.key, hashes.SHA256())
    )
    old = Crl.parse(crl.public_bytes(keys.PEM).decode() + pca.chain, served.trust, served.campaign)
    assert old.standings == {tag: Standing(True, 7), stranger: Standing(True, 8)}
    served.client.hand_back(served.server, served.campaign, old.pem, old.number)
    served.crl().check_follows(old, time.time())
    with refused("revoked"):
        served.ticket(car)
