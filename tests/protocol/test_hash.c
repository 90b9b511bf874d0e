/* The hash table, against an array that says which entries it should hold. */
#include "base/hash.h"
#include "support/harness.h"

enum {
	ITEMS = 3000,
	KEYS = 1000
};

static struct item {
	struct vb_hash_entry entry;
	unsigned added_at; /* 0 while it is not in the table */
} items[ITEMS];

static void expect_newest_first(struct vb_hash_table *table, size_t first_item)
{
	unsigned expected = 0, found = 0, newer = UINT32_MAX;

	for (size_t i = first_item; i < ITEMS; i += KEYS)
		expected += items[i].added_at != 0;
	for (struct vb_hash_entry *entry = vb_hash_find(table, items[first_item].entry.key); entry;
	     entry = vb_hash_find_next(entry), found++) {
		const struct item *item = (const struct item *)entry;

		assert_int_equal((size_t)(item - items) % KEYS, first_item);
		assert_in_range(item->added_at, 1, newer - 1);
		newer = item->added_at;
	}
	assert_int_equal(found, expected);
}

static void note_release(struct vb_hash_entry *entry)
{
	struct item *item = (struct item *)entry;

	REQUIRE(item->added_at);
	item->added_at = 0;
}

TEST(entries_keep_their_order_as_the_table_grows_and_shrinks)
{
	struct vb_hash_table table = { 0 };

	for (size_t i = 0; i < ITEMS; i++)
		items[i].entry.key = (uint64_t)(i % KEYS) << (i % 2 ? 48 : 4);
	for (unsigned step = 1; step < 30 * ITEMS; step++) {
		struct item *item = &items[random_below(ITEMS)];
		bool growing = step / (10 * ITEMS) != 1;

		assert_int_equal(vb_hash_remove(&table, &item->entry), item->added_at != 0);
		item->added_at = growing ? step : 0;
		if (growing)
			vb_hash_add(&table, &item->entry);
		expect_newest_first(&table, random_below(KEYS));
	}
	vb_hash_clear(&table, note_release);
	for (size_t i = 0; i < ITEMS; i++)
		assert_int_equal(items[i].added_at, 0);
}

TEST(an_emptied_table_holds_no_memory)
{
	struct vb_hash_table table = { 0 };

	for (size_t i = 0; i < ITEMS; i++) {
		items[i].entry.key = i;
		vb_hash_add(&table, &items[i].entry);
	}
	assert_non_null(table.buckets);
	for (size_t i = 0; i < ITEMS; i++)
		assert_ptr_equal(vb_hash_take(&table, i), &items[i].entry);
	assert_null(vb_hash_take(&table, 0));
	assert_null(table.buckets);
}
