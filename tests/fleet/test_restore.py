"""A running fleet outlasts a restore of its PKI from a backup that is older than all of it."""

import shutil

from pki.folder import Pki


def test_enrolments_revocations_and_heads_come_back(new_fleet, until, refused):
    with new_fleet() as fleet:
        folder, backup = fleet.pki.folder, fleet.folder / "backup"
        fleet.pki.copy_to(backup)
        fleet.start_pki()
        fleet.start_server(per_round=2)
        holders = [fleet.holder(name) for name in ("first", "second", "thief")]
        honest = [fleet.scripted(holder) for holder in holders[:2]]
        thief = fleet.scripted(holders[2], activate=False)
        fleet.record(max(map(fleet.reply, honest)))
        campaign = fleet.run.run["plan"]["campaign"]
        fleet.pki.ra.set_revoked("thief", True, "stolen", 1e9)
        until(lambda: fleet.metric("defend_vehicles_revoked") == 1)
        until(lambda: len(fleet.pki.ra.heads(campaign)) == 2)

        fleet.authority.kill()
        fleet.pki.__exit__()
        shutil.rmtree(folder)
        fleet.pki = Pki.restore(backup, folder)
        assert fleet.pki.ltca.vehicles() == {}
        fleet.start_pki()

        until(lambda: len(fleet.pki.ra.heads(campaign)) == 2)
        assert fleet.pki.ltca.vehicles() == {"thief": "revoked"}
        with refused("revoked"):
            thief.activate()
        shutil.rmtree(holders[0].folder / "campaigns")  # so that it must ask the restored PKI
        assert fleet.scripted(holders[0], activate=False).tag == honest[0].tag
        assert fleet.pki.ltca.vehicles()["first"] == "enrolled"
