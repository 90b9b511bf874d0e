/* A loan: a context with one MR, which another worker imports and copies. */
#include "soak/worker.h"

enum {
	LARGEST_LOAN = 128 << 10,
	STEPS_BETWEEN_LOANS = 16,
	MOST_IMPORTS = 64,
};

static struct loan {
	worker_id borrower;
	struct ibv_mr *mr; /* NULL between loans */
	struct buffer buffer;
	bool is_calm;
} loans[SEATS];

static void lend(struct loan *loan, worker_id borrower)
{
	*loan = (struct loan){ .borrower = borrower,
			       .buffer = buffer_make(1 + random_size(LARGEST_LOAN)),
			       .is_calm = board->is_calm };
	begin(JOINING);

	struct ibv_pd *pd = make_pd(open_device(0));

	begin(REGISTERING);
	loan->mr = make_mr(pd, loan->buffer.bytes, loan->buffer.size, FULL_ACCESS);
	send_letter(borrower, (struct letter){ .kind = LOAN,
					       .fd = pd->context->cmd_fd,
					       .pd_handle = pd->handle,
					       .mr_handle = loan->mr->handle,
					       .address.buffer = (uintptr_t)loan->buffer.bytes,
					       .seed = loan->buffer.seed,
					       .is_calm = loan->is_calm });
}

static void end_loan(struct loan *loan, bool was_returned)
{
	struct ibv_pd *pd = loan->mr->pd;
	struct ibv_context *context = pd->context;

	begin(DESTROYING);
	release(loan->mr);
	/* As on a card, what a dead borrower made on the PD lasts as long as the context. */
	disown(pd);

	int error = ibv_dealloc_pd(pd);

	REQUIRE(!error || (error == EBUSY && !was_returned));
	release(context);
	expect_pattern(loan->buffer.bytes, loan->buffer.size, loan->buffer.seed);
	buffer_free(loan->buffer);
	board->seats[self % SEATS].calm_loans += loan->is_calm;
	loan->mr = NULL;
}

bool step_loan(unsigned seat)
{
	struct loan *loan = &loans[seat];
	worker_id borrower = board->seats[seat].worker;

	if (loan->mr && is_dead(loan->borrower))
		end_loan(loan, false);
	else if (!loan->mr && borrower && !board->is_closing && !random_below(STEPS_BETWEEN_LOANS))
		lend(loan, borrower);
	return loan->mr;
}

void take_returned_loan(const struct letter *letter)
{
	struct loan *loan = &loans[letter->from % SEATS];

	if (loan->mr && loan->borrower == letter->from)
		end_loan(loan, true);
}

static void copy_borrowed(const struct ibv_mr *mr, const struct letter *letter)
{
	struct buffer buffer = buffer_make(mr->length);
	struct endpoint *copier = endpoint_on((struct endpoint_options){ .pd = mr->pd }, buffer);

	endpoint_connect(copier, endpoint_address(copier), letter->is_calm);

	struct request request = make_request(copier, IBV_WR_RDMA_READ, (uint32_t)mr->length);

	set_target(&request, letter->address.buffer, mr->rkey);
	begin(POSTING);
	post(copier, request);

	enum ibv_wc_status status = next_completion(copier->send_cq).status;

	if (status)
		excuse(status, letter->from);
	else
		expect_pattern(buffer.bytes, buffer.size, letter->seed);
	endpoint_close(copier);
	buffer_free(buffer);
}

void take_loan(const struct letter *letter)
{
	begin(IMPORTING);

	struct ibv_context *context = own_context(ibv_import_device(letter->fd));

	for (size_t imports = random_between(1, MOST_IMPORTS); imports--;) {
		struct ibv_pd *pd = ibv_import_pd(context, letter->pd_handle);
		struct ibv_mr *mr = pd ? ibv_import_mr(pd, letter->mr_handle) : NULL;

		REQUIRE(mr);
		if (!imports)
			copy_borrowed(mr, letter);
		ibv_unimport_mr(mr);
		ibv_unimport_pd(pd);
	}
	release(context);
	board->imports++;
	send_letter(letter->from, (struct letter){ .kind = LOAN_RETURNED });
}
