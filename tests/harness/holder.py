"""A program that only keeps a device open."""


def hold_open(sandbox, *flags):
    holder = sandbox.start(sandbox.verbena_run("ibv_asyncwatch", flags=flags))
    holder.wait_for_output("async event FD")
    return holder
