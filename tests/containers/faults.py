"""Faults of the testbed's containers. They need root on the engine's host, nftables and tc."""

import os
import signal
import time
from contextlib import contextmanager

from tests.containers.stack import CARS, container, run

# An update has over 12 kB, so however fast the machine is, a round lasts several seconds.
_UPLINK = "tbf", "rate", "32kbit", "burst", "3kb", "latency", "3s"
# Once a protocol is in the set, the container silently loses all its packets to and from others.
_TUNNEL = """
table ip tunnel {
    set lost { type inet_proto; flags dynamic; }
    chain download {
        type filter hook prerouting priority 0; iifname lo accept; meta l4proto @lost drop
    }
    chain upload {
        type filter hook postrouting priority 0; oifname lo accept; meta l4proto @lost drop
    }
}
"""
# Only a model fills packets, and the packet that passes the quota is the first to be lost.
_IN_TRANSFER = (
    "add rule ip tunnel {chain} tcp {port} 8443 meta length > 1400 quota over 12 kbytes "
    "add @lost {{ meta l4proto }} drop"
)
_ENTRANCES = {
    "now": "add element ip tunnel lost { tcp }",
    "download": _IN_TRANSFER.format(chain="download", port="sport"),
    "upload": _IN_TRANSFER.format(chain="upload", port="dport"),
}


def back_up(stack):
    """Make the oldest backup there can be, before any car has enrolled."""
    stack.execute("pki", "defend", "pki", "backup", "pki", "--out", "oldest")


class Faults:
    def __init__(self, stack):
        self._stack = stack

    def slow_down(self):
        """Limit the cars' uplinks, so that rounds take seconds and leave the processor idle."""
        for car in CARS:
            self._in_network(car, "tc", "qdisc", "replace", "dev", "eth0", "root", *_UPLINK)

    def speed_up(self):
        for car in CARS:
            self._in_network(car, "tc", "qdisc", "replace", "dev", "eth0", "root", "pfifo")

    def cut_off(self, service, seconds, when="now"):
        with self.tunnel(service, when):
            time.sleep(seconds)

    @contextmanager
    def tunnel(self, service, when="now"):
        """Lose all of a container's packets, from now or from amid a download or an upload."""
        self._in_network(service, "nft", "-f", "-", stdin=_TUNNEL + _ENTRANCES[when] + "\n")
        try:
            listing = "nft", "list", "set", "ip", "tunnel", "lost"
            self._stack.until(lambda: "elements" in self._in_network(service, *listing), when)
            yield
        finally:
            self._in_network(service, "nft", "delete", "table", "ip", "tunnel")

    def kill(self, service):
        """As a crash does. After `docker kill`, the engine would not restart the container."""
        os.kill(pid := self._pid(service), signal.SIGKILL)
        self._stack.until(lambda: self._pid(service) != pid, f"{service} to restart")
        if service in CARS:
            self.slow_down()

    def restore(self):
        """Lose the PKI's folder, and restore it from the oldest backup."""
        stack = self._stack
        stack.compose("kill", "pki")
        script = "rm -r pki && defend pki restore oldest --out pki"
        stack.compose("run", "--rm", "-T", "--no-deps", "--entrypoint", "sh", "pki", "-c", script)
        run("docker", "start", container("pki"))

    def _pid(self, service):
        """The process id of a container, once it runs."""
        return self._stack.until(lambda: self._stack.inspect(service)["State"]["Pid"], service)

    def _in_network(self, service, *command, stdin=None):
        return run("nsenter", "--net", f"--target={self._pid(service)}", *command, stdin=stdin)
