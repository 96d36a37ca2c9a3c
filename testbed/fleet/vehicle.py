"""A testbed vehicle: the agent of `defend vehicle`, with the testbed's worker."""

import sys

from client.agent import Agent
from client.settings import AgentSettings
from defend_common.processes import as_child, module_command, run_until_stopped

if __name__ == "__main__":
    with as_child():
        worker = module_command("testbed.fleet.worker", *sys.argv[2:])
        agent = Agent(AgentSettings.model_validate_json(sys.argv[1]), worker)
        sys.exit(0 if run_until_stopped(agent.run()) else 1)
