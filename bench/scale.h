/* What the programs on scale and memory share. Each prints its figures as lines of NAME VALUE. */
#pragma once

#include "timing.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
	SMALL_DEPTH = 16,
	WRITABLE = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
};

/* Where another process may write. */
struct target {
	uint64_t address;
	uint32_t rkey;
};

static inline void report(const char *name, uint64_t total, uint64_t count)
{
	printf("%s %f\n", name, (double)total / (double)count);
}

static inline void *map_zeros(size_t size, int sharing)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
			    sharing | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	require(memory != MAP_FAILED, "mmap");
	return memory;
}

static inline struct ibv_cq *create_small_cq(struct ibv_context *context)
{
	struct ibv_cq *cq = ibv_create_cq(context, 2 * SMALL_DEPTH, NULL, NULL, 0);

	require(cq, "ibv_create_cq");
	return cq;
}

static inline struct ibv_qp *create_small_qp(struct ibv_pd *pd, struct ibv_cq *cq)
{
	struct ibv_qp_init_attr init = { .qp_type = IBV_QPT_RC,
					 .send_cq = cq,
					 .recv_cq = cq,
					 .cap = { SMALL_DEPTH, SMALL_DEPTH, 1, 1, 64 },
					 .sq_sig_all = 1 };
	struct ibv_qp *qp = ibv_create_qp(pd, &init);

	require(qp, "ibv_create_qp");
	return qp;
}

/* Writes, inline if there is no `mr`, and waits for the completion. */
static inline void write_to(struct ibv_qp *qp, struct target target, const struct ibv_mr *mr,
			    const void *bytes, size_t length)
{
	struct ibv_sge sge = { (uintptr_t)bytes, (uint32_t)length, mr ? mr->lkey : 0 };
	struct ibv_send_wr request = { .sg_list = &sge,
				       .num_sge = 1,
				       .opcode = IBV_WR_RDMA_WRITE,
				       .send_flags = mr ? 0 : IBV_SEND_INLINE,
				       .wr.rdma = { target.address, target.rkey } };
	struct ibv_send_wr *bad;

	check(ibv_post_send(qp, &request, &bad), "ibv_post_send");
	require_success(next_completion(qp->send_cq).status);
}

static inline void write_word(struct ibv_qp *qp, struct target target)
{
	write_to(qp, target, NULL, &target.address, sizeof(target.address));
}

/* Forks. Both sides then have `*line`, a socket to the other. Returns whether this is the child. */
static inline bool fork_partner(int *line)
{
	int ends[2];

	require(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends), "socketpair");

	pid_t child = fork();

	require(child >= 0, "fork");
	if (!child)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	*line = ends[!child];
	close(ends[!!child]);
	return !child;
}

static inline void tell(int line, uint64_t value)
{
	require(write(line, &value, sizeof(value)) == sizeof(value), "write");
}

static inline uint64_t hear(int line)
{
	uint64_t value;

	require(read(line, &value, sizeof(value)) == sizeof(value), "read");
	return value;
}

static inline void connect_across(struct ibv_qp *qp, int line)
{
	tell(line, qp->qp_num);
	connect_qp(qp, (uint32_t)hear(line));
	tell(line, 0);
	hear(line);
}

static inline void await_child(void)
{
	int status;

	require(wait(&status) > 0 && !status, "a child failed");
}
