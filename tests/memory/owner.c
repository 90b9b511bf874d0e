#include "memory/owner.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

struct command {
	enum ibv_wr_opcode opcode;
	uint32_t rkey, length, times; /* no times: the owner has finished */
	uint64_t address, seed;
};

struct job {
	enum owner_setting setting;
	void (*body)(const void *argument);
	const void *argument;
};

struct endpoint *owner;
static struct peer *initiator;

static void install_filter(struct sock_filter *filter, unsigned short length)
{
	REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		      &(struct sock_fprog){ length, filter }) == 0);
}

static void refuse_map_queries(void)
{
	const uint32_t procmap_query = 0xc0686611;
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, procmap_query, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOTTY),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	install_filter(filter, COUNT_OF(filter));
}

void refuse_barriers(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	install_filter(filter, COUNT_OF(filter));
}

static bool write_file(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY);
	bool written = fd >= 0 && write(fd, text, strlen(text)) > 0;

	if (fd >= 0)
		close(fd);
	return written;
}

static bool unshare_pids(void)
{
	char users[32], groups[32];

	(void)snprintf(users, sizeof(users), "%u %u 1", geteuid(), geteuid());
	(void)snprintf(groups, sizeof(groups), "%u %u 1", getegid(), getegid());
	return !unshare(CLONE_NEWUSER | CLONE_NEWPID) &&
	       write_file("/proc/self/setgroups", "deny") &&
	       write_file("/proc/self/uid_map", users) && write_file("/proc/self/gid_map", groups);
}

/* Returns in the namespace's first process, unless there is no namespace to be had. */
static bool enter_pid_namespace(void)
{
	int status;

	if (!unshare_pids())
		return false;

	pid_t child = fork();

	REQUIRE(child >= 0);
	if (!child)
		return !prctl(PR_SET_PDEATHSIG, SIGKILL);
	_exit(waitpid(child, &status, 0) != child || status != 0);
}

void finish_owner(void)
{
	peer_send(initiator, &(struct command){ 0 }, sizeof(struct command));
}

static void be_owner(struct peer *parent, const void *argument)
{
	const struct job *job = argument;
	bool possible = job->setting != OWNER_IN_PID_NAMESPACE || enter_pid_namespace();

	peer_tell(parent, possible);
	if (!possible)
		return;
	if (job->setting == OWNER_ON_OLD_KERNEL)
		refuse_map_queries();
	if (job->setting == OWNER_WITHOUT_BARRIER)
		refuse_barriers();
	initiator = parent;
	owner = ENDPOINT(.buffer = map_memory(PAGE, MAP_SHARED), .size = PAGE);
	connect_peer(owner, parent);
	job->body(job->argument);
	finish_owner();
}

static enum ibv_wc_status obey(struct endpoint *endpoint, const struct command *command)
{
	struct request request = make_request(endpoint, command->opcode, command->length);
	bool reading = command->opcode == IBV_WR_RDMA_READ;
	enum ibv_wc_status status = IBV_WC_SUCCESS;

	fill_pattern(endpoint->buffer, command->length, reading ? ~command->seed : command->seed);
	set_target(&request, command->address, command->rkey);
	for (uint32_t i = 0; i < command->times && status == IBV_WC_SUCCESS; i++) {
		post(endpoint, request);
		status = next_completion(endpoint->send_cq).status;
	}
	if (reading && status == IBV_WC_SUCCESS)
		expect_pattern(endpoint->buffer, command->length, command->seed);
	return status;
}

void run_owner_as(enum owner_setting setting, void (*body)(const void *argument),
		  const void *argument)
{
	struct peer *peer = peer_start(be_owner, &(struct job){ setting, body, argument });
	struct command command;

	if (!peer_hear(peer)) {
		skip();
		return;
	}

	struct endpoint *endpoint =
		ENDPOINT(.buffer = map_memory(MAX_TRANSFER, MAP_SHARED), .size = MAX_TRANSFER);

	connect_peer(endpoint, peer);
	for (peer_receive(peer, &command, sizeof(command)); command.times;
	     peer_receive(peer, &command, sizeof(command)))
		peer_tell(peer, obey(endpoint, &command));
	peer_join(peer);
}

struct ibv_mr *enrol(void *bytes, size_t length)
{
	return make_mr(owner->pd, bytes, length, FULL_ACCESS);
}

static void order(enum ibv_wr_opcode opcode, const struct ibv_mr *mr, void *at,
		  struct command command)
{
	command.opcode = opcode;
	command.rkey = mr->rkey;
	command.address = (uintptr_t)at;
	peer_send(initiator, &command, sizeof(command));
}

static enum ibv_wc_status transfer(enum ibv_wr_opcode opcode, const struct ibv_mr *mr, void *at,
				   size_t length, uint64_t seed)
{
	order(opcode, mr, at,
	      (struct command){ .length = (uint32_t)length, .times = 1, .seed = seed });
	return (enum ibv_wc_status)peer_hear(initiator);
}

enum ibv_wc_status remote_write(const struct ibv_mr *mr, void *at, size_t length, uint64_t seed)
{
	return transfer(IBV_WR_RDMA_WRITE, mr, at, length, seed);
}

enum ibv_wc_status remote_read(const struct ibv_mr *mr, void *at, size_t length, uint64_t seed)
{
	return transfer(IBV_WR_RDMA_READ, mr, at, length, seed);
}

void expect_reachable(const struct ibv_mr *mr, uint8_t *at, size_t length)
{
	static uint64_t seed = 1000;

	fill_pattern(at, length, ++seed);
	assert_int_equal(remote_read(mr, at, length, seed), IBV_WC_SUCCESS);
	assert_int_equal(remote_write(mr, at, length, ++seed), IBV_WC_SUCCESS);
	expect_pattern(at, length, seed);
}

void start_remote_adds(const struct ibv_mr *mr, void *at, uint32_t times)
{
	order(IBV_WR_ATOMIC_FETCH_AND_ADD, mr, at, (struct command){ .length = 8, .times = times });
}

void finish_remote_adds(void)
{
	assert_int_equal(peer_hear(initiator), IBV_WC_SUCCESS);
}

uint8_t *fresh_pages(size_t count)
{
	uint8_t *guarded =
		mmap(NULL, (count + 2) * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	REQUIRE(guarded != MAP_FAILED);
	REQUIRE(mprotect(guarded + PAGE, count * PAGE, PROT_READ | PROT_WRITE) == 0);
	return guarded + PAGE;
}

static size_t measure_shared(uintptr_t start, uintptr_t end, bool counting, bool remnants)
{
	FILE *maps = fopen("/proc/thread-self/maps", "r");
	size_t total = 0;
	char line[512];

	REQUIRE(maps);
	while (fgets(line, sizeof(line), maps)) {
		char *at;
		uintptr_t low = strtoul(line, &at, 16), high = strtoul(at + 1, &at, 16);

		low = low > start ? low : start;
		high = high < end ? high : end;
		if (strstr(line, "verbena-pages") && (remnants || at[4] == 's') && low < high)
			total += counting ? 1 : high - low;
	}
	(void)fclose(maps);
	return total;
}

size_t shared_bytes(const void *start, size_t length)
{
	return measure_shared((uintptr_t)start, (uintptr_t)start + length, false, false);
}

size_t shared_mappings(void)
{
	return measure_shared(0, UINTPTR_MAX, true, false);
}

size_t pool_mappings(void)
{
	return measure_shared(0, UINTPTR_MAX, true, true);
}

size_t count_pools(size_t *bytes)
{
	DIR *descriptors = opendir("/proc/thread-self/fd");
	size_t count = 0;

	REQUIRE(descriptors);
	*bytes = 0;
	for (const struct dirent *entry; (entry = readdir(descriptors));) {
		char target[64] = "";
		struct stat status;

		if (readlinkat(dirfd(descriptors), entry->d_name, target, sizeof(target) - 1) > 0 &&
		    strstr(target, "verbena-pages") &&
		    !fstatat(dirfd(descriptors), entry->d_name, &status, 0)) {
			*bytes += (size_t)status.st_blocks * 512;
			count++;
		}
	}
	closedir(descriptors);
	return count;
}

size_t pooled_bytes(void)
{
	size_t bytes;

	count_pools(&bytes);
	return bytes;
}

static bool mode_is(const char *mode)
{
	const char *setting = getenv("VERBENA_MEMORY");

	return setting && !strcmp(setting, mode);
}

static bool has_userfaultfd(long flags)
{
	int fd = (int)syscall(SYS_userfaultfd, flags);

	return fd >= 0 && close(fd) == 0;
}

bool has_full_barrier(void)
{
	return has_userfaultfd(0);
}

bool shares(bool threaded)
{
	if (mode_is("copy") || !threaded)
		return !mode_is("copy");
	return has_userfaultfd(mode_is("share") ? UFFD_USER_MODE_ONLY : 0);
}
