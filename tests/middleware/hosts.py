"""Network namespaces that stand for hosts, so that no test depends on the real one's interfaces."""

from harness.sandbox import Sandbox

LOOPBACK_ONLY = ("ip link set lo up",)
INTERFACE, ADDRESS = "eth7", "198.51.100.7"
ONE_INTERFACE = (
    *LOOPBACK_ONLY,
    f"ip link add {INTERFACE} type veth peer name far-end",
    f"ip address add {ADDRESS}/24 dev {INTERFACE}",
    "ip link set far-end up",
    f"ip link set {INTERFACE} up",
)
NETWORKS = {"loopback": LOOPBACK_ONLY, "ethernet": ONE_INTERFACE}


def move_to_new_host(sandbox: Sandbox, network=LOOPBACK_ONLY):
    """From now on, `sandbox.start` runs programs there: as the same user, without privilege."""
    script = " && ".join([*network, "echo ready", "exec sleep infinity"])
    unshare = ["unshare", "--net", "--map-current-user", "--keep-caps"]
    holder = sandbox.start([*unshare, "sh", "-c", script])
    holder.wait_for_output("ready")
    enter = ["nsenter", "--target", holder.pid, "--user", "--net", "--preserve-credentials"]
    start = sandbox.start
    sandbox.start = lambda command, *rest, **more: start([*enter, *command], *rest, **more)
