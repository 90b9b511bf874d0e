"""What real_scenarios must give, over our own library and on Soft-RoCE alike."""

# The check that names each mistake.
MISTAKES = {
    "send_reuse": "changed-buffer",
    "dereg_inflight": "early-deregistration",
    "read_fence": "missing-fence",
    "remapped": "unmapped-memory",
}
EXPLANATIONS = {
    "bad_lkey": r"failed with LOC_PROT_ERR: lkey 0x7777700 is that of no MR .* likely wrong",
    "bad_range": r"LOC_PROT_ERR: 512 bytes at \w+ are not all inside the MR .* has 65536 bytes",
    "bad_rkey": r"REM_ACCESS_ERR: the peer refused 512 bytes at \w+ under rkey 0x7777700\. Likely",
    "bad_mask": r"RESET to INIT on this RC QP: attr_mask lacks IBV_QP_PKEY_INDEX; "
    r"attr_mask may not have IBV_QP_QKEY\n",
}
PLANTED_FAULTS = [
    "leaked 2 objects --real --check --fault fail:verb=ibv_create_cq,nth=1",
    "crashed (Segmentation fault) --real --fault fail:verb=ibv_create_qp,nth=1",
]
LIMITS, LIMITS_SEEN = "max_cq = 3\nmax_cqe = 100\n", "3 CQs of 100\n3 made: Cannot allocate memory\n"


def sweep_findings(output):
    return [" ".join(line.split()) for line in output.splitlines() if "--fault" in line]
