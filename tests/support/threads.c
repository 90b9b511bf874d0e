#include "support/threads.h"

#include "support/random.h"
#include "support/runner.h"

#include <pthread.h>
#include <stdlib.h>

enum {
	MAX_THREADS = 64,
};

struct worker {
	pthread_t thread;
	pthread_barrier_t *start;
	void (*body)(size_t index, void *argument);
	size_t index;
	void *argument;
};

static void *work(void *opaque)
{
	const struct worker *worker = opaque;

	random_restart(worker->index + 1);
	pthread_barrier_wait(worker->start);
	worker->body(worker->index, worker->argument);
	return NULL;
}

void run_threads(size_t count, void (*body)(size_t index, void *argument), void *argument)
{
	struct worker workers[MAX_THREADS];
	pthread_barrier_t start;
	bool aborted_already = getenv("CMOCKA_TEST_ABORT");

	REQUIRE(count <= MAX_THREADS);
	/* cmocka cannot jump back to the runner from another thread. */
	setenv("CMOCKA_TEST_ABORT", "1", 0);
	pthread_barrier_init(&start, NULL, (unsigned)count);
	for (size_t i = 0; i < count; i++) {
		workers[i] = (struct worker){
			.start = &start, .body = body, .index = i, .argument = argument
		};
		REQUIRE(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
	}
	for (size_t i = 0; i < count; i++)
		pthread_join(workers[i].thread, NULL);
	pthread_barrier_destroy(&start);
	if (!aborted_already)
		unsetenv("CMOCKA_TEST_ABORT");
}
