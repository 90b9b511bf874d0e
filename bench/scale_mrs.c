/*
 * Registers COUNT regions of BYTES each, has another process write to each in turn, and deregisters
 * them. Prints the nanoseconds of each step for one region. Of a large one, 1,024 pages are
 * touched.
 */
#include "scale.h"

enum {
	LEAST_PLACES = 1024
};

static void write_in_turn(int line, const struct target *targets, size_t places, size_t writes)
{
	struct ibv_pd *pd = alloc_pd(open_first_device());
	struct ibv_qp *qp = create_small_qp(pd, create_small_cq(pd->context));

	connect_across(qp, line);
	for (size_t i = 0; i < places; i++)
		write_word(qp, targets[i]);

	uint64_t start = nanoseconds();

	for (size_t i = 0; writes--; i = i + 1 < places ? i + 1 : 0)
		write_word(qp, targets[i]);
	tell(line, nanoseconds() - start);
}

int main(int argc, char **argv)
{
	if (argc != 4)
		usage("COUNT BYTES WRITES");
	size_t writes = number_between(argv[3], 1, UINT32_MAX);
	size_t count = number_between(argv[1], 1, UINT32_MAX);
	size_t size = number_between(argv[2], (size_t)LEAST_PLACES * 4, UINT64_C(1) << 40);
	size_t places_each = (LEAST_PLACES + count - 1) / count, places = places_each * count;
	struct target *targets = map_zeros(places * sizeof(*targets), MAP_SHARED);
	int line;

	if (fork_partner(&line)) {
		write_in_turn(line, targets, places, writes);
		return 0;
	}

	struct ibv_pd *pd = alloc_pd(open_first_device());
	struct ibv_mr **mrs = map_zeros(count * sizeof(struct ibv_mr *), MAP_PRIVATE);
	char *memory = map_zeros(count * size, MAP_PRIVATE);

	for (size_t i = 0; i < places; i++) {
		char *place =
			memory + i / places_each * size + i % places_each * (size / places_each);

		*place = 1;
		targets[i].address = (uintptr_t)place / 8 * 8;
	}

	uint64_t start = nanoseconds();

	for (size_t i = 0; i < count; i++)
		mrs[i] = register_memory(pd, memory + i * size, size, WRITABLE);
	report("register", nanoseconds() - start, count);

	for (size_t i = 0; i < places; i++)
		targets[i].rkey = mrs[i / places_each]->rkey;
	connect_across(create_small_qp(pd, create_small_cq(pd->context)), line);
	report("use", hear(line), writes);
	await_child();

	start = nanoseconds();
	for (size_t i = 0; i < count; i++)
		check(ibv_dereg_mr(mrs[i]), "ibv_dereg_mr");
	report("deregister", nanoseconds() - start, count);
	return 0;
}
