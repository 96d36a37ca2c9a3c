"""`defend testbed` from start to end, and `defend audit` on copies of its run."""

import json
import shutil
import signal

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from defend_cli.main import main
from pki.certificates import Credential
from pki.crl import Crl
from pki.folder import Pki, PkiSettings
from pki.heads import read_crl, write_heads
from pki.messages import Head
from pki.trust import Trust, sign
from server.audit import audit, campaign_of
from server.audit_log import AuditError, Chain, LogWriter
from server.events import log_standings
from server.releases import Releases
from server.store import RunFolder

CLIENTS, ROUNDS = 4, 14
OPTIONS = f"""--model tiny_cnn --train head --learning-rate 100 --flip wet:dry --alpha 100
    --clients {CLIENTS} --malicious 0.25 --rounds {ROUNDS} --pseudonym-lifetime 3""".split()


@pytest.fixture(scope="module")
def run(new_fleet, until):
    """A testbed that is interrupted after its first rounds, and resumed."""
    with new_fleet() as fleet:
        testbed = fleet.defend("testbed", "--out", "run", "--data", fleet.images, *OPTIONS)
        fleet.record(1)
        family = testbed.process.children(recursive=True)
        testbed.process.send_signal(signal.SIGINT)
        assert testbed.status() == 130
        assert len(family) >= 4 + 3 * (CLIENTS - 1)
        until(lambda: not any(map(testbed.is_alive, family)))
        assert fleet.run.summary() is None

        resumed = fleet.defend("testbed", "--out", "run", "--resume")
        gateway = resumed.child("server.gateway")
        assert resumed.status() == 0
        assert "Audit passed" in resumed.output
        assert not resumed.is_alive(gateway)
        return fleet.out


@pytest.fixture
def copy(run, tmp_path):
    skip = shutil.ignore_patterns("vehicles")
    return shutil.copytree(run, tmp_path / "copy", ignore=skip)


@pytest.fixture
def fails(copy, capsys):
    def fails(*options):
        assert main(["audit", str(copy), *map(str, options)]) == 1
        return capsys.readouterr().err

    return fails


def test_the_attacker_is_revoked_and_nobody_else(run):
    summary = RunFolder(run).summary()
    counts = ("attackers", "attackers_excluded", "revoked", "honest_excluded", "rounds")
    assert [summary[key] for key in counts] == [1, 1, 1, 0, ROUNDS]
    with Pki(run / "pki") as pki:
        states = pki.ltca.vehicles()
        assert states.pop(pki.ra.resolve(*RunFolder(run).truth()["malicious"])) == "revoked"
    assert set(states.values()) == {"enrolled"}
    assert (
        len({(run / "vehicles" / name / "model.safetensors").read_bytes() for name in states}) == 1
    )


def test_pseudonyms_rotate_and_no_update_is_lost(run):
    records, chains = list(RunFolder(run).rounds()), {}
    for record in records:
        assert record["fleet"]["statements"].keys() == record["verdicts"].keys()
        for tag, signed in record["fleet"]["statements"].items():
            chains.setdefault(tag, []).append(signed["chain"])
    honest = [
        used for tag, used in chains.items() if tag not in RunFolder(run).truth()["malicious"]
    ]
    assert [len(used) for used in honest] == (CLIENTS - 1) * [ROUNDS]
    assert all(len(set(used)) > 1 for used in honest)


def test_the_servers_files_name_no_vehicle(run):
    own = [
        p
        for p in run.rglob("*")
        if p.is_file() and not {"pki", "vehicles"} & set(p.relative_to(run).parts)
    ]
    assert len(own) > ROUNDS
    assert [path for path in own if b"vehicle-" in path.read_bytes()] == []


def test_the_model_that_vehicles_get_classifies_images(run, images, capsys):
    assert main(["predict", str(run / "release.safetensors"), str(images / "dry" / "0.png")]) == 0
    assert "0.png" in capsys.readouterr().out


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    data=st.data(),
    damage=st.sampled_from(["change", "drop", "swap", "cut", "repeat"]),
    rechain=st.booleans(),
)
def test_any_damage_to_the_log_is_found(run, copy, fails, data, damage, rechain):
    lines = (run / "audit.jsonl").read_bytes().splitlines(keepends=True)
    at = data.draw(st.integers(0, len(lines) - 1))
    if damage == "change":
        lines[at] = lines[at].replace(b'"kind"', b'"note": 1, "kind"', 1)
    elif damage == "swap":
        lines[at - 1], lines[at] = lines[at], lines[at - 1]
    else:
        lines[at:] = {"drop": lines[at + 1 :], "cut": [], "repeat": [lines[at], *lines[at:]]}[
            damage
        ]
    if rechain:  # as a server would that wants to hide it
        entries = ({k: v for k, v in json.loads(line).items() if k != "previous"} for line in lines)
        lines = [Chain().write(entries)]
    (copy / "audit.jsonl").write_bytes(b"".join(lines))
    assert "Audit FAILED" in fails()


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_any_changed_byte_of_the_log_is_found(run, copy, fails, data):
    content = bytearray((run / "audit.jsonl").read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    (copy / "audit.jsonl").write_bytes(content)
    assert "Audit FAILED" in fails()


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("rounds/000003.json", b'"accepted"', b'"struck"', "record of round 3"),
        ("summary.json", b'"excluded": [', b'"excluded": ["x",', "summary.json"),
        ("model.safetensors", b"head.bias", b"head.bais", "model.safetensors"),
    ],
)
def test_files_that_contradict_the_log_are_found(copy, fails, name, old, new, message):
    (copy / name).write_bytes((copy / name).read_bytes().replace(old, new))
    assert message in fails()


@pytest.mark.parametrize("name", ["backbone", "checkpoint", "model", "release"])
def test_a_changed_byte_of_any_weights_is_found(copy, fails, name):
    content = bytearray((path := copy / f"{name}.safetensors").read_bytes())
    content[len(content) * 3 // 4] ^= 1
    path.write_bytes(content)
    assert path.name in fails()


def test_a_damaged_backbone_is_not_shipped_by_hand(copy, capsys):
    history = (copy / "server/releases/history.json").read_bytes()
    (copy / "backbone.safetensors").write_bytes(
        (copy / "backbone.safetensors").read_bytes()[:-4] + b"four"
    )
    assert main(["release", str(copy)]) == 2
    assert "backbone.safetensors is damaged" in capsys.readouterr().err
    assert (copy / "server/releases/history.json").read_bytes() == history


def test_a_release_by_hand_happens_once_and_rolls_back_as_far_as_the_first(copy, capsys):
    releases = Releases(copy / "server/releases")
    assert [main(["release", str(copy), "--reason", "a trial"]) for _ in range(2)] == [0, 0]
    assert [main(["release", str(copy), "--rollback"]) for _ in range(2)] == [0, 2]
    assert "none to return to" in capsys.readouterr().err
    first, by_hand, back = (entry.release for entry in releases.history())
    assert (back.model, back.how) == (first.model, "rollback")
    assert first.time < by_hand.time < back.time
    assert main(["audit", str(copy)]) == 0
    assert "by the gate, then released by hand, then rolled back" in capsys.readouterr().out
    events = copy / "events.json"
    events.write_text(events.read_text().replace("a trial", "another reason"))
    assert main(["audit", str(copy)]) == 1


def test_a_reinstatement_after_the_last_round_reaches_the_reader_and_the_audit(copy, capsys):
    folder = RunFolder(copy)
    (tag,) = folder.blacklist()
    assert main(["pki", "reinstate", str(copy / "pki"), tag]) == 0
    assert main(["audit", str(copy)]) == 0
    assert f"has reinstated {tag} since" in capsys.readouterr().out
    assert main(["pki", "heads", str(copy / "pki"), "--out", str(copy / "heads.json")]) == 0
    trust = Trust.load(copy / "pki/root.pem")
    crl = Crl.parse(read_crl(copy / "heads.json"), trust, campaign_of(folder))
    assert [log_standings(copy, crl) for _ in range(2)] == [True, True]  # as the gateway does
    assert [(event.kind, event.tag) for event in folder.events()[1:]] == [("reinstatement", tag)]
    assert folder.blacklist() == frozenset()
    assert main(["audit", str(copy), "--head", str(sign_head(copy))]) == 0
    assert "1 reinstatements" in capsys.readouterr().out


def test_a_pki_that_has_lost_a_revocation_is_found(copy):
    with Pki(copy / "pki") as pki:
        trust, heads = pki.trust, pki.ra.heads(campaign_of(RunFolder(copy)))
    with pytest.raises(AuditError, match="lost the revocation"):
        audit(copy, trust, heads, standings={})


def test_an_update_of_a_vehicle_that_is_out_is_found(copy, fails):
    record = RunFolder(copy).round(2)
    record["fleet"]["standings"] = [[min(record["verdicts"]), [True, 1]]]
    assert "has been out since round 2" in fails("--head", rewrite(copy, record))


def sign_head(run):
    """A file with a head of the log as it is now."""
    head = Head(campaign=campaign_of(RunFolder(run)), **vars(LogWriter(RunFolder(run)).chain))
    write_heads(run / "heads.json", [sign(Credential.load(run / "server/credential.pem"), head)])
    return run / "heads.json"


def rewrite(run, record):
    """Replace a round, and write the log and its head anew."""
    (run / "rounds" / f"{record['round']:06d}.json").write_text(json.dumps(record))
    (run / "audit.jsonl").unlink()
    return sign_head(run)


def test_a_server_cannot_invent_an_update_even_with_a_head_for_it(copy, fails):
    record = RunFolder(copy).round(2)
    record["fleet"]["statements"] = RunFolder(copy).round(1)["fleet"]["statements"]
    assert "another campaign, round or model" in fails("--head", rewrite(copy, record))


def test_another_root_does_not_pass(fails, tmp_path):
    with Pki.create(tmp_path / "other", PkiSettings()):
        assert "not issued by this PKI" in fails("--root", tmp_path / "other" / "root.pem")


def test_a_log_that_a_crash_cut_short_is_completed_with_the_same_bytes(copy):
    log = copy / "audit.jsonl"
    whole = log.read_bytes()
    for length in (0, 10, len(whole) // 2, len(whole) - 1, len(whole)):
        log.write_bytes(whole[:length])
        LogWriter(RunFolder(copy))
        assert log.read_bytes() == whole
    log.write_bytes(whole.replace(b"accepted", b"rejected"))
    with pytest.raises(AuditError, match="differs"):
        LogWriter(RunFolder(copy))
