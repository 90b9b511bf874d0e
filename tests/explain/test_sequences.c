/* What is printed when two QPs disagree about their PSNs, their MTU or who is connected to whom. */
#include "support/listen.h"

TEST(a_request_that_succeeds_as_a_duplicate_is_explained)
{
	start_listening();

	struct endpoint *a = ENDPOINT(), *b = ENDPOINT();
	struct address wrong = endpoint_address(a);

	wrong.psn++;
	connect_to(b, wrong);
	connect_to(a, endpoint_address(b));
	post_op(a, IBV_WR_RDMA_WRITE, 8);
	expect_send(a, IBV_WC_SUCCESS);
	expect_line("%s: a request with PSN %#x * duplicate and not executed* expects PSN %#x*",
		    own_name(b), wrong.psn - 1, wrong.psn);
}

TEST(a_read_with_unequal_mtus_names_both)
{
	start_listening();

	struct endpoint *a = ENDPOINT(), *b = ENDPOINT();

	a->attr.path_mtu = IBV_MTU_1024;
	connect_pair(a, b);
	post_op(a, IBV_WR_RDMA_READ, 4096);
	expect_send(a, IBV_WC_BAD_RESP_ERR);
	expect_line("%s: BAD_RESP_ERR * its path_mtu is 4096 and this QP's is 1024", own_name(a));
}

TEST(a_write_whose_answer_goes_elsewhere_is_explained)
{
	start_listening();

	struct endpoint *a = ENDPOINT(), *b = ENDPOINT(), *stranger = ENDPOINT();

	connect_pair(a, b);
	give_up_quickly(stranger);
	connect_to(stranger, endpoint_address(b));
	post_op(stranger, IBV_WR_RDMA_WRITE, 8);
	expect_send(stranger, IBV_WC_RETRY_EXC_ERR);
	expect_line("%s: * is connected to QP %#x, * may have executed the request*",
		    own_name(stranger), a->qp->qp_num);
}
