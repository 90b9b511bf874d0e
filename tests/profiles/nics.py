"""A host with two interfaces, and what ibv_devinfo says of its devices."""

import re
from ipaddress import IPv6Address

# From the ranges for documentation, and only ever inside a test's own namespace.
FIRST, SECOND, FIRST_IPV6 = "198.51.100.1", "203.0.113.1", "2001:db8::1"
LINK_LOCAL = "fe80::ff:fe00:1"
TWO_NICS = f"""ip link set lo up
    ip link add eth0 address 02:00:00:00:00:01 type veth peer name end0
    ip link add eth1 address 02:00:00:00:00:02 type veth peer name end1
    ip address add {FIRST}/24 dev eth0; ip address add {FIRST_IPV6}/64 dev eth0 nodad
    ip address add {SECOND}/24 dev eth1
    for name in end0 end1 eth0 eth1; do ip link set $name up; done
    until [ "$(ip -o link | grep -c 'state UP')" = 4 ]; do sleep 0.02; done
    echo ready; exec sleep 600"""


def devinfo(sandbox, *flags, inside=(), device=()):
    return sandbox.output(
        [*inside, *sandbox.verbena_run("ibv_devinfo", "-v", *device, flags=flags)]
    )


def fields(report):
    return dict(re.findall(r"^[ \t]*(\w+):[ \t]+(\S+)", report, re.MULTILINE))


def gids(report):
    entries = re.findall(r"GID\[ *(\d+)\]:\s+(\S+), RoCE (v\d)", report)
    return {int(index): (IPv6Address(gid), version) for index, gid, version in entries}


def gid(address, version="v2"):
    return IPv6Address(address if ":" in address else f"::ffff:{address}"), version
