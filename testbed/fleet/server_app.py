"""The testbed's ServerApp process: the deployed job, measured against the truth."""

import sys
from pathlib import Path
from typing import Any

from pki.folder import Pki
from server.deployed_job import campaign_in, deploy
from server.job import Job, Part
from server.runtime import serve
from server.store import RunFolder
from testbed.fleet.settings import PARTIES, PKI, vehicle_name
from testbed.job import scenario_job
from testbed.scenario import Scenario
from testbed.settings import FleetSettings


class _Testbed(Part):
    def description(self) -> dict[str, Any]:
        return {"testbed": True}


def job_of_testbed(settings: FleetSettings, out: Path) -> Job:
    """Knows the attackers by their link tags, so the run's files name no vehicle."""
    scenario, campaign = Scenario(settings), campaign_in(out)
    with Pki(out / PKI) as pki:
        trust, tags = pki.trust, pki.ra.tags(campaign)
    truth = scenario.truth()
    malicious = {tags[vehicle_name(client)]: flips for client, flips in truth["malicious"].items()}
    job = scenario_job(scenario, out, True, truth | {"malicious": malicious})
    job.beside = frozenset(PARTIES)
    if (out / "run.json").exists() and RunFolder(out).finished_rounds():
        job.first_online = 2
    job.parts.append(_Testbed())
    deploy(job, trust, campaign, settings.clients, None)
    return job


if __name__ == "__main__":
    text, out, superlink, desk = sys.argv[1:]
    serve(
        lambda: job_of_testbed(FleetSettings.model_validate_json(text), Path(out)), superlink, desk
    )
