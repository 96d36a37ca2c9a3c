"""The testbed's ServerApp process: the deployed job, measured against the truth."""

import sys
from pathlib import Path

from pki.folder import Pki
from server.deployed_job import campaign_in, deploy
from server.deployment import RELEASES
from server.job import Job
from server.release_gate import ReleaseGate
from server.releases import Releases
from server.runtime import serve
from server.shipping import adopt_earlier_release
from server.store import RunFolder
from server.warm_start import settings_for
from testbed.fleet.settings import PARTIES, PKI, SERVER, vehicle_names
from testbed.job import scenario_job
from testbed.scenario import Scenario
from testbed.settings import FleetSettings


def job_of_testbed(settings: FleetSettings, out: Path) -> Job:
    """Knows the attackers by their link tags, so the run's files name no vehicle."""
    scenario, campaign = Scenario(settings_for(settings, out)), campaign_in(out)
    with Pki(out / PKI) as pki:
        trust, tags = pki.trust, pki.ra.tags(campaign)
    truth, names = scenario.truth(), vehicle_names(settings)
    malicious = {tags[names[client]]: flips for client, flips in truth["malicious"].items()}
    job = scenario_job(scenario, out, True, truth | {"malicious": malicious})
    job.beside = frozenset(PARTIES)
    if (out / "run.json").exists() and RunFolder(out).finished_rounds():
        job.first_online = 2
    job.notes["testbed"] = True
    deploy(job, trust, campaign, settings.clients, None)
    releases = Releases(out / SERVER / RELEASES)
    if (out / "run.json").exists():
        adopt_earlier_release(out, releases, trust)
    job.parts.append(ReleaseGate(job, lambda _: scenario.data.test, "test", releases))
    return job


if __name__ == "__main__":
    text, out, superlink, gateway = sys.argv[1:]
    serve(
        lambda: job_of_testbed(FleetSettings.model_validate_json(text), Path(out)),
        superlink,
        gateway,
    )
