"""`ray start` at a known address: `python -m inferlap.executors.ray.internals IP [FLAG ...]`.

Even when it is given its address, Ray asks for a route to a public DNS server in several places. Its one switch
against that also makes `ray start` refuse to join a head. So the switch is set for Ray's other processes, and in this
one a private function is replaced.
"""

import os
import sys

from inferlap.executors.ray import settings

if __name__ == "__main__":
    from ray._private import services
    from ray.scripts.scripts import start

    ip, *flags = sys.argv[1:]
    os.environ.update(settings.NO_ROUTE_LOOKUP)
    services.get_node_ip_address = lambda address=None: ip
    start([f"--node-ip-address={ip}", *flags])
