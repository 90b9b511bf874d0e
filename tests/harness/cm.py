"""Runs servers and clients that meet through librdmacm. Each sandbox has its own ports."""

from tools.launch import finish_pair


def wait_for_cm_listener(sandbox, server):
    command = [sandbox.build / "tests/tools/cm_listeners", sandbox.fabrics / "default"]
    server.wait_until(lambda: sandbox.run(command).stdout != "", "listened through librdmacm")


def run_cm_pair(sandbox, server, client, server_ends=True, around=((), ())):
    """Both sides must succeed. `around` has a command to put before each side's `verbena run`."""
    serving = sandbox.start([*around[0], *sandbox.verbena_run(*server)])
    wait_for_cm_listener(sandbox, serving)
    calling = sandbox.start([*around[1], *sandbox.verbena_run(*client)])
    if server_ends:
        return finish_pair(serving, calling)
    result = calling.wait().check()
    assert serving.status() is None, str(serving.kill())
    return serving.kill(), result


def rping_pair(sandbox, address, flags=(), **options):
    rping = ["rping", "-a", address, "-C", 10, "-V", "-v", *flags]
    _, client = run_cm_pair(sandbox, [*rping, "-s"], [*rping, "-c"], **options)
    assert client.stdout.count("ping data: rdma-ping-") == 10
