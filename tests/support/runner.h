/* Declaring and running tests, and cleaning up after them. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define TEST(test)                                                     \
	static void test(void);                                        \
	static void test##_call(const void *row)                       \
	{                                                              \
		(void)row;                                             \
		test();                                                \
	}                                                              \
	__attribute__((constructor)) static void test##_register(void) \
	{                                                              \
		register_test(#test, NULL, test##_call, NULL);         \
	}                                                              \
	static void test(void)

/* One test for each element of `table`, a struct with a `name`. The body sees it as `row`. */
#define TEST_EACH(test, table)                                                           \
	static void test(const __typeof__((table)[0]) *row);                             \
	static void test##_call(const void *row)                                         \
	{                                                                                \
		test(row);                                                               \
	}                                                                                \
	__attribute__((constructor)) static void test##_register(void)                   \
	{                                                                                \
		for (size_t i = 0; i < COUNT_OF(table); i++)                             \
			register_test(#test, (table)[i].name, test##_call, &(table)[i]); \
	}                                                                                \
	static void test(const __typeof__((table)[0]) *row)

void register_test(const char *name, const char *row_name, void (*body)(const void *row),
		   const void *row);

/* Runs the tests of this executable, or those that match the pattern argv[1] and not argv[2]. */
int run_suite(int argc, char **argv);

/* Like cmocka's assertions, these work in peers and in threads too. Analysers see that they end. */
#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define REQUIRE(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))

_Noreturn void fail_at(const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));

/* Whether the suite runs under `--link wire`. */
bool link_is_wire(void);

/* A test that may run for minutes calls this whenever it has made progress. */
void keep_watchdog_away(void);

/* Says which turn of a loop is running; printed only if the test fails. */
void note_case(const char *format, ...) __attribute__((format(printf, 1, 2)));

/*
 * Returns `object`, which must not be NULL. When the test or peer ends, `destroy` runs on it,
 * newest object first, and must return 0. For the main thread only, as are the next two.
 */
void *defer(int (*destroy)(void *object), void *object);

/* Destroys a deferred object now. */
void release(void *object);

/* Cancels defer(), for an object that the test destroys itself. */
void disown(void *object);

/* For the harness: a peer leaves alone what it inherited, and releases only what it made. */
void disown_inherited(void);
int release_all(void);
