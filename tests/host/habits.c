#include "host/habits.h"

#include <dirent.h>
#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

void in_own_process(habit *body, const void *argument)
{
	peer_join(peer_start(body, argument));
}

void use_device(void)
{
	struct endpoint *a = ENDPOINT(.channel = true), *b = ENDPOINT();

	connect_pair(a, b);
	expect_delivery(a, b);
	assert_int_equal(release_all(), 0);
}

struct endpoint *endpoint_with(int sharing)
{
	return ENDPOINT(.buffer = map_memory(LONG_MESSAGE, sharing), .size = LONG_MESSAGE);
}

static void complete(struct endpoint *endpoint, enum ibv_wr_opcode opcode, uint32_t length)
{
	post_op(endpoint, opcode, length);
	expect_send(endpoint, IBV_WC_SUCCESS);
}

void request_everything(struct endpoint *endpoint, struct peer *peer)
{
	fill_pattern(endpoint->buffer, LONG_MESSAGE, 1);
	peer_sync(peer);
	complete(endpoint, IBV_WR_SEND, LONG_MESSAGE);
	peer_sync(peer);
	fill_pattern(endpoint->buffer, LONG_MESSAGE, 2);
	complete(endpoint, IBV_WR_RDMA_WRITE, LONG_MESSAGE);
	peer_sync(peer);
	peer_sync(peer);
	complete(endpoint, IBV_WR_RDMA_READ, LONG_MESSAGE);
	expect_pattern(endpoint->buffer, LONG_MESSAGE, 3);

	uint64_t word = *(uint64_t *)endpoint->buffer;

	complete(endpoint, IBV_WR_ATOMIC_FETCH_AND_ADD, sizeof(word));
	assert_int_equal(*(uint64_t *)endpoint->buffer, word);
	peer_tell(peer, word + 1);
	peer_sync(peer);
}

void answer_everything(struct endpoint *endpoint, struct peer *peer)
{
	post_receive(endpoint, LONG_MESSAGE);
	peer_sync(peer);
	expect_receive(endpoint, IBV_WC_SUCCESS);
	expect_pattern(endpoint->buffer, LONG_MESSAGE, 1);
	peer_sync(peer);
	peer_sync(peer);
	expect_pattern(endpoint->buffer, LONG_MESSAGE, 2);
	fill_pattern(endpoint->buffer, LONG_MESSAGE, 3);
	peer_sync(peer);

	uint64_t sum = peer_hear(peer);

	assert_int_equal(*(uint64_t *)endpoint->buffer, sum);
	peer_sync(peer);
}

int count_in_proc(const char *directory, const char *part)
{
	char path[64];
	int count = 0;

	(void)snprintf(path, sizeof(path), "/proc/self/%s", directory);

	DIR *listing = opendir(path);

	REQUIRE(listing);
	for (const struct dirent *entry; (entry = readdir(listing));) {
		char target[512] = "";

		if (part &&
		    readlinkat(dirfd(listing), entry->d_name, target, sizeof(target) - 1) < 0)
			continue;
		count += entry->d_name[0] != '.' && (!part || strstr(target, part));
	}
	closedir(listing);
	return count;
}

int count_mappings(const char *part)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[1024];
	int count = 0;

	REQUIRE(maps);
	while (fgets(line, sizeof(line), maps))
		count += strstr(line, part) != NULL;
	(void)fclose(maps);
	return count;
}

void use_up_descriptors(void)
{
	REQUIRE(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 64, 64 }));
	while (open("/dev/null", O_RDONLY | O_CLOEXEC) >= 0)
		;
}

void skip_unless_root(void)
{
	if (geteuid())
		skip();
}

void become_nobody(void)
{
	REQUIRE(!setgroups(0, NULL) && !setgid(NOBODY) && !setuid(NOBODY));
}
