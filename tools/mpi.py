"""Command lines for Open MPI."""

from tools.launch import Command

UCX_TRANSPORTS = "rc_verbs,ud_verbs,self"


def mca(**parameters: object) -> list[object]:
    return [word for name, value in parameters.items() for word in ("--mca", name, value)]


# Each leaves Open MPI no other way between ranks. Debian turns these components off by default.
TRANSPORTS = {
    "ucx": [
        *mca(pml="ucx", osc="ucx", btl="self", pml_ucx_tls="any", pml_ucx_devices="any"),
        *("-x", f"UCX_TLS={UCX_TRANSPORTS}"),
    ],
    "libfabric": mca(
        pml="cm", mtl="ofi", osc="pt2pt", btl="self", mtl_ofi_provider_include="verbs;ofi_rxm"
    ),
}
# And one that does not use our device.
ALL_TRANSPORTS = {**TRANSPORTS, "shared memory": mca(pml="ob1", btl="self,vader")}

# Where the ranks go, and how Open MPI's own processes talk. For several namespaces, give `--host`,
# their interface, and a `plm_rsh_agent` that enters the one named.
ONE_HOST = ["--host", "localhost", *mca(oob_tcp_if_include="lo", plm="isolated")]


def mpirun(
    transport: str,
    ranks: int,
    rank_command: Command,
    placement: Command = ONE_HOST,
    yielding: bool = True,
) -> Command:
    """If `rank_command` starts with `verbena run`, a rank needs nothing from our environment."""
    crowding = ["--oversubscribe", "--bind-to", "none", *mca(mpi_yield_when_idle=int(yielding))]
    return ["mpirun", "-n", ranks, *crowding, *placement, *ALL_TRANSPORTS[transport], *rank_command]
