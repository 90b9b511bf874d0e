"""What rdma-core's suite must do here: which files run, how many tests pass, and which skip."""

from dataclasses import dataclass
from pathlib import Path

FILES_LEFT_OUT = {
    "test_mlx5*": "for one vendor's cards",
    "test_efa*": "for one vendor's cards",
    "test_cuda*": "needs a GPU",
}
LEAST_PASSES_AS_ROOT = 150
LEAST_PASSES_AS_USER = 136


@dataclass(frozen=True)
class Skips:
    reason: str
    message: str  # A pattern for what the suite says, so that no other cause hides behind ours.
    tests: list[str]


def cases(test_class, names):
    return [f"tests.{test_class}.test_{name}" for name in names.split()]


NO_DMA_BUF = Skips(
    "the suite takes its dma-buf from a GPU",
    r"/dev/dri/renderD",
    cases(
        "test_mr.DmaBufMRTest",
        """dmabuf_dereg_mr dmabuf_dereg_mr_twice dmabuf_lkey dmabuf_read dmabuf_reg_mr
        dmabuf_reg_mr_bad_flags dmabuf_rkey dmabuf_write""",
    )
    + cases("test_mr.DmaBufTestCase", "dmabuf_rc_traffic dmabuf_rdma_traffic"),
)
NO_HUGE_PAGES = Skips(
    "the host has reserved no 2 MiB pages",
    r"[Hh]uge pages of size 2M",
    cases("test_odp.OdpTestCase", "odp_rc_huge_traffic odp_rc_huge_user_addr_traffic")
    + cases("test_parent_domain.ParentDomainTrafficTest", "huge_page_traffic"),
)
NOT_ROOT = Skips(
    "the suite tries raw packet QPs only as root",
    r"by root on Ethernet",
    cases(
        "test_flow.FlowTest",
        """eth_spec_flow_traffic ipv4_spec_flow_traffic ipv6_spec_flow_traffic
        tcp_spec_flow_traffic udp_spec_flow_traffic""",
    )
    + cases(
        "test_qp.QPTest",
        """create_raw_qp_no_attr create_raw_qp_with_attr query_raw_qp
        create_raw_qp_ex_no_attr create_raw_qp_ex_with_attr""",
    )
    + cases("test_rss_traffic.RSSTrafficTest", "rss_traffic"),
)


def host_has_huge_pages():
    count = Path("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages")
    return count.exists() and int(count.read_text()) > 0


def expected_skips(root):
    """Maps each test that must skip to its entry above."""
    entries = [(NO_DMA_BUF, True), (NO_HUGE_PAGES, not host_has_huge_pages()), (NOT_ROOT, not root)]
    return {test: entry for entry, applies in entries if applies for test in entry.tests}
