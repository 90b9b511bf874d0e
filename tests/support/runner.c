#include "support/runner.h"

#include "support/peer.h"
#include "support/random.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
	MAX_TESTS = 1024,
	/* A test that hangs in a blocking call ends by SIGALRM. */
	WATCHDOG_SECONDS = 120,
};

struct test {
	char name[160];
	void (*body)(const void *row);
	const void *row;
};

struct deferred {
	int (*destroy)(void *object);
	void *object;
	struct deferred *older;
};

static struct test tests[MAX_TESTS];
static size_t test_count;
static struct deferred *newest, *inherited;
static bool passed;
static _Thread_local char current_case[200];

void register_test(const char *name, const char *row_name, void (*body)(const void *row),
		   const void *row)
{
	if (test_count == MAX_TESTS)
		FAIL("too many tests in one executable");

	struct test *test = &tests[test_count++];

	(void)snprintf(test->name, sizeof(test->name), "%s%s%s", name, row_name ? ": " : "",
		       row_name ? row_name : "");
	test->body = body;
	test->row = row;
}

void note_case(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	(void)vsnprintf(current_case, sizeof(current_case), format, args);
	va_end(args);
}

static void print_case(void)
{
	if (current_case[0])
		print_error("In case: %s\n", current_case);
	current_case[0] = '\0';
}

void fail_at(const char *file, int line, const char *format, ...)
{
	char message[400];
	va_list args;

	va_start(args, format);
	(void)vsnprintf(message, sizeof(message), format, args);
	va_end(args);
	print_error("%s:%d: %s\n", file, line, message);
	print_case();
	_fail(file, line);
	abort();
}

void *defer(int (*destroy)(void *object), void *object)
{
	if (!object)
		FAIL("an object could not be created: %s", strerror(errno));

	struct deferred *entry = malloc(sizeof(*entry));

	REQUIRE(entry);
	*entry = (struct deferred){ .destroy = destroy, .object = object, .older = newest };
	newest = entry;
	return object;
}

static struct deferred take_deferred(const void *object)
{
	struct deferred **link = &newest;

	while (*link != inherited && (*link)->object != object)
		link = &(*link)->older;
	if (*link == inherited)
		FAIL("the harness does not own this object");

	struct deferred entry = **link;

	free(*link);
	*link = entry.older;
	return entry;
}

void disown(void *object)
{
	take_deferred(object);
}

void release(void *object)
{
	int error = take_deferred(object).destroy(object);

	if (error)
		FAIL("an object could not be destroyed: %s", strerror(error));
}

void disown_inherited(void)
{
	inherited = newest;
}

int release_all(void)
{
	int failures = 0;

	while (newest != inherited) {
		struct deferred entry = take_deferred(newest->object);
		int error = entry.destroy(entry.object);

		if (error) {
			print_error("An object could not be destroyed: %s\n", strerror(error));
			failures++;
		}
	}
	return failures;
}

bool link_is_wire(void)
{
	const char *link = getenv("VERBENA_LINK");

	return link && !strcmp(link, "wire");
}

void keep_watchdog_away(void)
{
	alarm(WATCHDOG_SECONDS);
}

static void run_one(void **state)
{
	const struct test *test = *state;

	passed = false;
	current_case[0] = '\0';
	keep_watchdog_away();
	random_restart(0);
	test->body(test->row);
	peers_join_all();
	passed = true;
}

static int clean_up(void **state)
{
	(void)state;
	if (!passed)
		print_case();
	/* Peers go first: one that is stopped in mid-copy would hold up deregistration. */
	peers_kill_all();
	return release_all() ? -1 : 0;
}

int run_suite(int argc, char **argv)
{
	static struct CMUnitTest units[MAX_TESTS];

	for (size_t i = 0; i < test_count; i++)
		units[i] = (struct CMUnitTest){ .name = tests[i].name,
						.test_func = run_one,
						.teardown_func = clean_up,
						.initial_state = &tests[i] };
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	if (argc > 2)
		cmocka_set_skip_filter(argv[2]);
	return _cmocka_run_group_tests(argv[0], units, test_count, NULL, NULL) != 0;
}

__attribute__((weak)) int main(int argc, char **argv)
{
	return run_suite(argc, argv);
}
