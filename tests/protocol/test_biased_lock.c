/* The lock that its usual holder takes without an atomic instruction. */
#include "base/biased_lock.h"
#include "support/harness.h"

#include <pthread.h>

enum {
	INTRUSIONS = 500
};

static struct vb_biased_lock lock;
static volatile uint64_t count;
static atomic_bool is_over;

static void add_one(void)
{
	vb_biased_lock(&lock);

	uint64_t before = count;

	vb_cpu_relax();
	count = before + 1;
	vb_biased_unlock(&lock);
}

static void *add_until_over(void *turns)
{
	for (; !is_over; ++*(uint64_t *)turns)
		add_one();
	return NULL;
}

static void *try_once(void *was_taken)
{
	*(bool *)was_taken = vb_biased_try_lock(&lock);
	if (*(bool *)was_taken)
		vb_biased_unlock(&lock);
	return NULL;
}

static bool another_thread_can_take_it(void)
{
	pthread_t thread;
	bool was_taken;

	REQUIRE(!pthread_create(&thread, NULL, try_once, &was_taken) &&
		!pthread_join(thread, NULL));
	return was_taken;
}

static void start_afresh(void)
{
	vb_biased_locks_enable();
	vb_biased_init(&lock, VB_RANK_REQUESTER);
	count = 0;
}

TEST(nobody_else_gets_it_while_its_favourite_is_inside)
{
	start_afresh();
	for (int i = 0; i <= VB_TURNS_TO_FAVOUR; i++)
		add_one();
	REQUIRE(lock.is_biased);
	vb_biased_lock(&lock);
	assert_false(lock.spin.held);
	assert_false(vb_biased_try_lock(&lock));
	assert_false(another_thread_can_take_it());
	vb_biased_unlock(&lock);
	assert_true(another_thread_can_take_it());
}

TEST(no_turn_is_lost_when_the_favour_ends)
{
	pthread_t thread;
	uint64_t turns = 0;

	start_afresh();
	REQUIRE(!pthread_create(&thread, NULL, add_until_over, &turns));
	for (int i = 0; i < INTRUSIONS; i++) {
		WAIT_UNTIL(lock.is_biased);
		add_one();
		vb_biased_lock(&lock);
		lock.revocations = 0;
		vb_biased_unlock(&lock);
	}
	is_over = true;
	REQUIRE(!pthread_join(thread, NULL));
	assert_int_equal(count, turns + INTRUSIONS);
}
