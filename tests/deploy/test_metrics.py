from server.gateway.metrics import Metrics


def drops_after(*events):
    metrics = Metrics()
    for event in events:
        kind = "verdict" if event in ("accepted", "dropped", "invalid", "missing") else event
        metrics.observe({"kind": kind, "tag": "a", "status": event})
        metrics.observe({"kind": "verdict", "tag": "b", "status": "accepted"})
    return metrics.registry.get_sample_value("defend_vehicle_dropped_in_a_row", {"tag": "a"})


def test_a_vehicle_is_named_while_its_updates_go_unused():
    row = "dropped", "invalid", "missing", "dropped"
    assert drops_after(*row) == 3
    assert drops_after(*row[1:]) is None
    for end in "accepted", "exclusion", "revocation":
        assert drops_after(*row, end) is None
        assert drops_after(*row, end, *row, "dropped") == 4


def test_a_model_is_held_until_it_is_released():
    metrics, values = Metrics(), []
    for kind in "campaign", "hold", "release":
        metrics.observe({"kind": kind})
        values.append(metrics.registry.get_sample_value("defend_model_held"))
    assert values == [0, 1, 0]
