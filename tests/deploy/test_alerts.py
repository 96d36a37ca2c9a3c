"""promtool's unit tests of the alert rules: each alert fires when it should, and only then."""

import pytest
import yaml

# Series have a value a minute: `1x5` is six ones, `0+1x5` counts up, and `_x5` is five gaps.
HEALTHY = {
    "up": "1x240",
    "defend_finished": "0x240",
    "defend_round": "0+1x240",
    "defend_model_held": "0x240",
    'defend_vehicle_dropped_in_a_row,tag="a"': "_x200 3x19 4x20",
    "defend_pki_up": "1x240",
    "defend_pending_revocations": "0x240",
    "defend_pending_heads": "0x238 1 1",
    "defend_crl_expiry_timestamp_seconds": "3600+60x240",
    "defend_certificate_expiry_timestamp_seconds": "30000000x240",
    "defend_validation_asr": "NaN 0.1x239",
    "defend_exclusions_total": "0x240",
    "defend_rollbacks_total": "0x200 1x39",
    'defend_verdicts_total,status="accepted"': "0+18x240",
    'defend_verdicts_total,status="missing"': "0+2x240",
    'defend_refusals_total,reason="expired"': "0+1x240",
    'defend_refusals_total,reason="forged"': "0x240",
}
GONE = "stale _x200"
CASES = {
    "healthy": ({}, None),
    "crash": ({"up": "1x30 0x209", "defend_finished": f"0x30 {GONE}"}, "ServerDown"),
    "exit at the end": ({"up": "1x30 0x209", "defend_finished": f"0x20 1x9 {GONE}"}, None),
    "no first round": ({"defend_round": "0x240"}, "TrainingStalled"),
    "no more rounds": ({"defend_round": "0+1x99 99x140"}, "TrainingStalled"),
    "just started": ({"defend_round": "_x230 0x10"}, None),
    "finished": ({"defend_round": "60x240", "defend_finished": "1x240"}, None),
    "PKI away": ({"defend_pki_up": "1x230 0x9"}, "PkiAway"),
    "unreported": ({"defend_pending_revocations": "0x220 1x19"}, "PkiBehind"),
    "unlodged": ({"defend_pending_heads": "0x220 1+1x19"}, "PkiBehind"),
    "stale CRL": ({"defend_crl_expiry_timestamp_seconds": "14000x240"}, "CrlStale"),
    "old": ({"defend_certificate_expiry_timestamp_seconds": "999999x240"}, "CertificateExpiring"),
    "late": ({'defend_verdicts_total,status="missing"': "0+30x240"}, "RepliesLost"),
    "exclusion": ({"defend_exclusions_total": "2x220 3x19"}, "VehicleExcluded"),
    "early exclusion": ({"defend_exclusions_total": "_x230 0 1x9"}, "VehicleExcluded"),
    "restart": (
        {"defend_exclusions_total": "3x220 0 3x18", "defend_rollbacks_total": "9x220 0 9x18"},
        None,
    ),
    "dropped": ({'defend_vehicle_dropped_in_a_row,tag="b"': "_x230 3+1x9"}, "VehicleDropped"),
    "accepted again": ({'defend_vehicle_dropped_in_a_row,tag="b"': f"_x200 9x30 {GONE}"}, None),
    "held": ({"defend_model_held": f"0x100 1x10 {GONE}"}, "ModelHeld"),
    "released by hand": ({"defend_model_held": "0x100 1x100 0x38"}, None),
    "attack": ({"defend_validation_asr": "0.1x220 0.8x19"}, "AttackSucceeding"),
    "rollbacks": ({"defend_rollbacks_total": "1x200 5x39"}, "Rollbacks"),
    "forgery": ({'defend_refusals_total,reason="forged"': "0x235 1x4"}, "HostileCalls"),
}


def unit_test(name, changes, alert):
    series = []
    for key, values in (HEALTHY | changes).items():
        metric, _, label = key.partition(",")
        series.append({"series": f'{metric}{{job="defend",{label}}}', "values": values})
    firing = [{"labels": f'{{alertname="Defend{alert}"}}', "value": 1}] if alert else []
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    check = {"expr": query, "eval_time": "4h", "exp_samples": firing}
    return {"name": name, "interval": "1m", "input_series": series, "promql_expr_test": [check]}


@pytest.fixture
def rules(root):
    return root / "deploy/prometheus/alerts.yml"


def test_promtool_accepts_the_configuration(run, root):
    assert "13 rules" in run(
        "promtool", "check", "config", root / "deploy/prometheus/prometheus.yml"
    )


def test_alerts_fire_in_their_cases_alone(run, rules, tmp_path):
    tests = [unit_test(name, *case) for name, case in CASES.items()]
    (tmp_path / "tests.yml").write_text(yaml.dump({"rule_files": [str(rules)], "tests": tests}))
    assert "SUCCESS" in run("promtool", "test", "rules", tmp_path / "tests.yml")


def test_each_alert_has_a_case_and_advice(rules, root):
    groups = yaml.safe_load(rules.read_text())["groups"]
    names = {rule["alert"] for group in groups for rule in group["rules"]}
    assert names == {f"Defend{alert}" for _, alert in CASES.values() if alert}
    page = (root / "docs/monitoring.md").read_text()
    assert [name for name in names if f"`{name}`" not in page] == []
