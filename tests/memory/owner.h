/*
 * Memory tests run in a fresh process, the owner, so that no test inherits another's mappings or
 * threads. The test's own process is connected to it, and reaches its memory when asked to.
 */
#pragma once

#include "support/harness.h"

#include <sys/mman.h>
#include <unistd.h>

#define PAGE ((size_t)getpagesize())

enum {
	MAX_TRANSFER = 1 << 21
};

enum owner_setting {
	PLAIN_OWNER,
	OWNER_ON_OLD_KERNEL, /* which has no PROCMAP_QUERY */
	OWNER_IN_PID_NAMESPACE,
	OWNER_WITHOUT_BARRIER, /* as in a container that forbids userfaultfd */
};

void run_owner_as(enum owner_setting setting, void (*body)(const void *argument),
		  const void *argument);

#define OWNER_TEST(test)                                      \
	static void test##_body(const void *unused);          \
	TEST(test)                                            \
	{                                                     \
		run_owner_as(PLAIN_OWNER, test##_body, NULL); \
	}                                                     \
	static void test##_body(const void *unused __attribute__((unused)))

/* The rest is for the owner. */

extern struct endpoint *owner;

/* For a body that does not return. */
void finish_owner(void);

/* Makes userfaultfd() fail from now on. */
void refuse_barriers(void);

/* With full access. release() deregisters. */
struct ibv_mr *enrol(void *bytes, size_t length);

/* Each returns the completion's status. A read that succeeds must find the pattern. */
enum ibv_wc_status remote_write(const struct ibv_mr *mr, void *at, size_t length, uint64_t seed);
enum ibv_wc_status remote_read(const struct ibv_mr *mr, void *at, size_t length, uint64_t seed);

/* Checks that the other process and this one see each other's bytes. */
void expect_reachable(const struct ibv_mr *mr, uint8_t *at, size_t length);

/* Makes the other process add 1, `times` times, while this one goes on. */
void start_remote_adds(const struct ibv_mr *mr, void *at, uint32_t times);
void finish_remote_adds(void);

/* Private, anonymous, and between two pages that keep it from merging with other mappings. */
uint8_t *fresh_pages(size_t count);

/* Bytes of the range, or mappings in this process, that are shared pages of some pool. */
size_t shared_bytes(const void *start, size_t length);
size_t shared_mappings(void);

/* The same with remnants, which are private mappings of a pool. */
size_t pool_mappings(void);

/* Counts this process's descriptors of pools, and adds up their storage. */
size_t count_pools(size_t *bytes);
size_t pooled_bytes(void);

/* Whether userfaultfd() can hold up system calls too. */
bool has_full_barrier(void);

/* Whether this configuration shares eligible pages, in a program with or without other threads. */
bool shares(bool threaded);
