#include "memory/scribbler.h"

#include "memory/owner.h"

static void write_round(struct scribbler *scribbler, uint64_t round)
{
	for (size_t page = 0; page < scribbler->count; page++) {
		volatile uint64_t *word = (void *)(scribbler->pages + page * PAGE);

		if (round && *word != round)
			FAIL("page %zu lost a write", page);
		*word = round + 1;
	}
	scribbler->rounds = round + 1;
}

static void *scribble(void *argument)
{
	struct scribbler *scribbler = argument;

	while (!scribbler->stop)
		write_round(scribbler, scribbler->rounds);
	return NULL;
}

void scribbler_start(struct scribbler *scribbler, uint8_t *pages, size_t count)
{
	*scribbler = (struct scribbler){ .pages = pages, .count = count };
	REQUIRE(pthread_create(&scribbler->thread, NULL, scribble, scribbler) == 0);
	WAIT_UNTIL(scribbler->rounds);
}

void scribbler_stop(struct scribbler *scribbler)
{
	scribbler->stop = true;
	REQUIRE(pthread_join(scribbler->thread, NULL) == 0);
	write_round(scribbler, scribbler->rounds);
}
