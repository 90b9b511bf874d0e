"""What real_scenarios must give, over our own library and on Soft-RoCE alike."""

import re

# The check that names each mistake.
MISTAKES = {
    "send_reuse": "changed-buffer",
    "dereg_inflight": "early-deregistration",
    "read_fence": "missing-fence",
    "remapped": "unmapped-memory",
}
EXPLANATIONS = {
    "bad_lkey": r"with LOC_(PROT|QP_OP)_ERR: lkey 0x7777700 is that of no MR .* likely wrong",
    "bad_range": r"LOC_PROT_ERR: 512 bytes at \w+ are not all inside the MR .* has 65536 bytes",
    "bad_rkey": r"REM_ACCESS_ERR: the peer refused 512 bytes at \w+ under rkey 0x7777700\. Likely",
    "bad_mask": r"RESET to INIT on this RC QP: attr_mask lacks IBV_QP_PKEY_INDEX; "
    r"attr_mask may not have IBV_QP_QKEY\n",
}
PLANTED_FAULTS = [
    "leaked 2 objects --real --check --fault fail:verb=ibv_create_cq,nth=1",
    "crashed (Segmentation fault) --real --fault fail:verb=ibv_create_qp,nth=1",
]
LIMITS, LIMITS_SEEN = (
    "max_cq = 3\nmax_cqe = 100\n",
    "3 CQs of 100\n3 made: Cannot allocate memory\n",
)


def sweep_findings(output):
    return [" ".join(line.split()) for line in output.splitlines() if "--fault" in line]


# What `ibv_devinfo -v` shows of the limits and features that a profile carries.
CARRIED_LIMITS = [
    *("max_qp", "max_qp_wr", "max_sge", "max_cq", "max_cqe", "max_mr", "max_pd", "max_mw"),
    *("max_qp_rd_atom", "max_mcast_grp", "max_ah", "max_srq", "max_srq_wr", "max_srq_sge"),
    "num_comp_vectors",
]
CARRIED_LINES = re.compile(
    r"^\s*((?:hca_id|vendor_id|vendor_part_id|phys_port_cnt|max_mr_size|atomic_cap|link_layer"
    r"|active_mtu|max_wq_type_rq|max_num_tags|maximum available device memory):.*"
    r"|XRC|MEM_WINDOW|ODP_SUPPORT|.* not supported)$",
    re.M,
)


def check_likeness(card, profile, ours):
    """Compares a card's `ibv_devinfo -v` with that of the software device under its profile."""
    assert CARRIED_LINES.findall(ours) == CARRIED_LINES.findall(card)
    for key in CARRIED_LIMITS:
        theirs, got = (int(re.search(rf"\t{key}:\s+(\d+)", text)[1]) for text in (card, ours))
        assert got == theirs or (
            got < theirs and f"\n{key} = {got} # lowered from {theirs} " in profile
        ), key
