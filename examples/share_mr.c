/* One process registers memory. Another imports the MR, and writes to it with QPs of its own. */
#include "common.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* What an importer needs besides the context's descriptor. An imported MR has no address. */
struct offer {
	uint32_t pd_handle, mr_handle;
	uint64_t address;
};

/* Sends or receives an offer, with a descriptor beside it. */
static void pass(int channel, bool sending, struct offer *offer, int *fd)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(*fd))] = { 0 };
	struct iovec data = { offer, sizeof(*offer) };
	struct msghdr message = { .msg_iov = &data,
				  .msg_iovlen = 1,
				  .msg_control = control,
				  .msg_controllen = sizeof(control) };
	struct cmsghdr *rights = (struct cmsghdr *)control;

	if (sending) {
		rights->cmsg_len = CMSG_LEN(sizeof(*fd));
		rights->cmsg_level = SOL_SOCKET;
		rights->cmsg_type = SCM_RIGHTS;
		memcpy(CMSG_DATA(rights), fd, sizeof(*fd));
		require(sendmsg(channel, &message, 0) == sizeof(*offer), "sendmsg");
	} else {
		require(recvmsg(channel, &message, 0) == sizeof(*offer), "recvmsg");
		memcpy(fd, CMSG_DATA(rights), sizeof(*fd));
	}
}

static void write_greeting(struct ibv_pd *pd, uint64_t address, uint32_t rkey)
{
	const char greeting[] = "hello from the importer";
	struct ibv_qp *writer = create_qp(pd, 0), *target = create_qp(pd, 0);
	struct ibv_sge from = { .addr = (uintptr_t)greeting, .length = sizeof(greeting) };
	struct ibv_send_wr *refused;
	struct ibv_send_wr request = {
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE,
		.sg_list = &from,
		.num_sge = 1,
		.wr.rdma = { address, rkey },
	};

	connect_pair(writer, target);
	check(ibv_post_send(writer, &request, &refused), "ibv_post_send");
	require_success(next_completion(writer->send_cq).status);
	destroy_qp(writer);
	destroy_qp(target);
}

static void run_importer(int channel)
{
	struct offer offer;
	int cmd_fd;

	pass(channel, false, &offer, &cmd_fd);
	struct ibv_context *context = ibv_import_device(cmd_fd);
	require(context, "ibv_import_device");
	struct ibv_pd *pd = ibv_import_pd(context, offer.pd_handle);
	require(pd, "ibv_import_pd");
	struct ibv_mr *mr = ibv_import_mr(pd, offer.mr_handle);
	require(mr, "ibv_import_mr");
	printf("importer: imported an MR of %zu bytes\n", mr->length);

	write_greeting(pd, offer.address, mr->rkey);

	/* These drop our view alone. ibv_dereg_mr() would destroy the MR for the exporter too. */
	ibv_unimport_mr(mr);
	ibv_unimport_pd(pd);
	require(!ibv_close_device(context), "ibv_close_device");
}

static void run_exporter(int channel)
{
	static char buffer[4096];
	struct ibv_context *context = open_first_device();
	struct ibv_pd *pd = alloc_pd(context);
	struct ibv_mr *mr = register_memory(pd, buffer, sizeof(buffer),
					    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	struct offer offer = { pd->handle, mr->handle, (uintptr_t)buffer };
	int status;

	pass(channel, true, &offer, &context->cmd_fd);
	require(wait(&status) > 0, "wait");
	if (status)
		exit(EXIT_FAILURE);
	printf("exporter: my buffer holds \"%s\"\n", buffer);

	check(ibv_dereg_mr(mr), "ibv_dereg_mr");
	check(ibv_dealloc_pd(pd), "ibv_dealloc_pd");
	require(!ibv_close_device(context), "ibv_close_device");
}

int main(void)
{
	int ends[2];

	/* The fork comes first, so the two share nothing but the socket. */
	require(!socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), "socketpair");
	pid_t child = fork();
	require(child >= 0, "fork");
	close(ends[child ? 1 : 0]);
	if (child)
		run_exporter(ends[0]);
	else
		run_importer(ends[1]);
	return 0;
}
