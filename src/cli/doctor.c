/* verbena doctor: tries what Verbena asks of this machine, and says what each refusal costs. */
#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/phrase.h"
#include "cli/cluster/node.h"
#include "cli/libraries.h"
#include "cli/report.h"
#include "cli/setting_options.h"
#include "fabric/directory.h"

#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif

enum {
	MEBIBYTE = 1 << 20,
	AMPLE_ROOM = 64 * MEBIBYTE,
	AMPLE_SOCKET_BUFFER = 4 * MEBIBYTE,
	AMPLE_DESCRIPTORS = 1024,
};

enum finding {
	GOOD,
	LIMITED,
	BROKEN
};

static struct vb_settings settings;

#define FOUND(finding, note, ...) (vb_say(note, __VA_ARGS__), (finding))

static enum finding try_libraries(struct vb_phrase *note)
{
	char *directory = vb_library_directory();

	free(vb_preload_list(directory));
	vb_say(note, "in %s", directory);
	free(directory);
	return GOOD;
}

static enum finding try_fabric(struct vb_phrase *note)
{
	struct vb_directory directory;
	struct vb_error error;
	struct statvfs disk = { 0 };

	if (!vb_directory_join(&directory, &settings, &error))
		return FOUND(BROKEN, note, "%s", error.text);
	fstatvfs(vb_descriptor_number(directory.files), &disk);
	vb_directory_leave(&directory);

	unsigned long long room = (unsigned long long)disk.f_bavail * disk.f_frsize;

	vb_say(note, "%s, with %llu MiB free", directory.path, room / MEBIBYTE);
	if (room < AMPLE_ROOM)
		return FOUND(
			LIMITED, note,
			": large queues will fail with ENOMEM; point VERBENA_DIR at more room");
	return GOOD;
}

static enum finding try_sharing(struct vb_phrase *note)
{
	const char *cost = "every transfer between processes takes a system call";
	struct rlimit size;
	int fd = memfd_create("verbena-doctor", MFD_CLOEXEC);

	if (fd < 0)
		return FOUND(LIMITED, note, "memfd_create fails (%s): %s", strerror(errno), cost);
	close(fd);
	if (!getrlimit(RLIMIT_FSIZE, &size) && size.rlim_cur != RLIM_INFINITY)
		return FOUND(LIMITED, note, "file sizes are limited (ulimit -f): %s", cost);
	if (access("/proc/self/maps", R_OK))
		return FOUND(LIMITED, note, "/proc/self/maps cannot be read: %s", cost);
	if (settings.memory == VB_MEMORY_COPY)
		return FOUND(LIMITED, note, "VERBENA_MEMORY is copy: %s", cost);
	return FOUND(GOOD, note, "peers reach registered pages without a system call");
}

static bool can_protect_pages(int flags)
{
	size_t size = (size_t)getpagesize();
	void *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct uffdio_api api = { .api = UFFD_API };
	struct uffdio_register watch = { .range = { (uintptr_t)page, size },
					 .mode = UFFDIO_REGISTER_MODE_WP };
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | flags);
	bool works = fd >= 0 && !ioctl(fd, UFFDIO_API, &api) && !ioctl(fd, UFFDIO_REGISTER, &watch);

	if (fd >= 0)
		close(fd);
	munmap(page, size);
	return works;
}

static enum finding try_userfaultfd(struct vb_phrase *note)
{
	if (can_protect_pages(0))
		return FOUND(GOOD, note, "programs with several threads share their pages too");
	vb_say(note, "a program with several threads pays a system call for each transfer");
	if (can_protect_pages(UFFD_USER_MODE_ONLY))
		vb_say(note, "; use --memory share, or set vm.unprivileged_userfaultfd=1");
	return LIMITED;
}

/* A child reads its parent: as between peers, the reader is no ancestor of its target. */
static enum finding try_process_vm(struct vb_phrase *note)
{
	pid_t parent = getpid();
	pid_t child = fork();
	int status = 0;

	if (!child) {
		struct iovec word = { &status, sizeof(status) };

		_exit(process_vm_readv(parent, &word, 1, &word, 1, 0) < 0 ? errno : 0);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0)
		return FOUND(LIMITED, note, "cannot be tried: %s", strerror(errno));
	if (!status)
		return FOUND(GOOD, note, "pages that are not shared take one system call");
	return FOUND(LIMITED, note, "%s: pages that are not shared take two slower system calls",
		     WIFEXITED(status) ? strerror(WEXITSTATUS(status)) : "the caller is killed");
}

static enum finding try_memory_file(struct vb_phrase *note)
{
	char byte = 0;
	int fd = open("/proc/self/mem", O_RDWR | O_CLOEXEC);
	int err = fd < 0 || pwrite(fd, "", 1, (off_t)(uintptr_t)&byte) != 1 ? errno : 0;

	if (fd >= 0)
		close(fd);
	if (err)
		return FOUND(LIMITED, note,
			     "%s: where process_vm_readv is denied too, requests to pages that are "
			     "not shared fail",
			     strerror(err));
	return FOUND(GOOD, note, "peers reach any page, even without ptrace rights");
}

static enum finding count_cpus(struct vb_phrase *note)
{
	cpu_set_t allowed;
	long count = sched_getaffinity(0, sizeof(allowed), &allowed) ? sysconf(_SC_NPROCESSORS_ONLN)
								     : CPU_COUNT(&allowed);

	if (count < 2)
		return FOUND(LIMITED, note,
			     "1: processes that poll take turns, so latency is much higher");
	return FOUND(GOOD, note, "%ld: each process that polls needs one for the best latency",
		     count);
}

static enum finding count_descriptors(struct vb_phrase *note)
{
	struct rlimit limit = { 0 };

	getrlimit(RLIMIT_NOFILE, &limit);
	return FOUND(limit.rlim_cur < AMPLE_DESCRIPTORS ? LIMITED : GOOD, note,
		     "%llu (ulimit -n): a process holds two for each peer",
		     (unsigned long long)limit.rlim_cur);
}

static enum finding try_udp(struct vb_phrase *note)
{
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	int bytes = AMPLE_SOCKET_BUFFER;
	socklen_t size = sizeof(bytes);

	if (fd < 0)
		return FOUND(LIMITED, note, "%s: --netdev, --link wire and --capture will not work",
			     strerror(errno));
	setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &bytes, size);
	getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &bytes, &size);
	close(fd);
	vb_say(note, "a receive buffer of %d KiB", bytes / 1024);
	if (bytes < AMPLE_SOCKET_BUFFER)
		return FOUND(LIMITED, note,
			     ": less bandwidth between hosts; raise net.core.rmem_max to %d",
			     AMPLE_SOCKET_BUFFER);
	return GOOD;
}

static enum finding try_namespaces(struct vb_phrase *note)
{
	struct vb_error error;

	if (!vb_namespaces_work(&error))
		return FOUND(LIMITED, note, "%s; so in a cluster " VB_LOST_WITHOUT_NAMESPACES,
			     error.text);
	return FOUND(GOOD, note, "each node of a cluster has a network of its own");
}

static const struct examination {
	const char *name;
	enum finding (*make)(struct vb_phrase *note);
} examinations[] = {
	{ "libraries", try_libraries },
	{ "fabric", try_fabric },
	{ "shared pages", try_sharing },
	{ "userfaultfd", try_userfaultfd },
	{ "process_vm_readv", try_process_vm },
	{ "/proc/self/mem", try_memory_file },
	{ "CPUs", count_cpus },
	{ "descriptors", count_descriptors },
	{ "UDP", try_udp },
	{ "namespaces", try_namespaces },
};

static void examine(char **operands VB_UNUSED)
{
	static const char *const words[] = {
		[GOOD] = "ok", [LIMITED] = "limited", [BROKEN] = "broken"
	};
	bool is_broken = false;

	vb_require_settings(&settings);
	for (size_t i = 0; i < VB_COUNT(examinations); i++) {
		struct vb_phrase note = { 0 };
		enum finding finding = examinations[i].make(&note);

		vb_make_printable(note.text);
		printf("%-8s %-17s %s\n", words[finding], examinations[i].name, note.text);
		is_broken |= finding == BROKEN;
	}
	fflush(stdout);
	if (is_broken)
		vb_die(VB_EXIT_SETUP, "programs cannot run until what is broken is put right");
}

const struct vb_command vb_doctor_command = {
	.name = "doctor",
	.summary = "Say what this machine allows, and what that costs",
	.option_tables = (const struct vb_option *const[]){ NULL },
	.run = examine,
};
