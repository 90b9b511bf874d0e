/* Waits to hear of a request, and says what may be the reason if none came. */
#include "cli/required_traffic.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/error.h"
#include "base/witness.h"
#include "cli/environment.h"
#include "cli/report.h"
#include "cli/supervisor.h"

enum {
	EXIT_NO_TRAFFIC = 98
};

static bool is_required;
static const char *program;
static char *path;
static const volatile char *mark;

static void require(const struct vb_option *option VB_UNUSED, const char *value VB_UNUSED)
{
	is_required = true;
}

const struct vb_option vb_traffic_options[] = {
	{ "--require-traffic", NULL, "End with status 98, not 0, if no request was carried out",
	  NULL, require },
	{ 0 },
};

static int open_program(void)
{
	if (strchr(program, '/'))
		return open(program, O_RDONLY | O_CLOEXEC);

	const char *search = getenv("PATH");
	char *directories = vb_text("%s", search ? search : "/bin:/usr/bin");
	int fd = -1;

	for (char *rest = directories; rest && fd < 0;) {
		const char *directory = strsep(&rest, ":");
		char *candidate = vb_text("%s/%s", *directory ? directory : ".", program);

		if (!access(candidate, X_OK))
			fd = open(candidate, O_RDONLY | O_CLOEXEC);
		free(candidate);
	}
	free(directories);
	return fd;
}

/* rdma-core's libibverbs starts its warnings with this text, which stripping leaves in place. */
static bool contains_libibverbs(void)
{
	static const char telltale[] = "libibverbs: Warning: ";
	int fd = open_program();
	struct stat status;

	if (fd < 0)
		return false;

	size_t size = fstat(fd, &status) ? 0 : (size_t)status.st_size;
	void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);

	close(fd);
	if (bytes == MAP_FAILED)
		return false;

	/* This command has the text too. */
	bool found = size > 4 && !memcmp(bytes, "\177ELF", 4) &&
		     memmem(bytes, size, telltale, sizeof(telltale) - 1) &&
		     !memmem(bytes, size, VB_WITNESS_VARIABLE, sizeof(VB_WITNESS_VARIABLE));

	munmap(bytes, size);
	return found;
}

static int judge(int wait_status)
{
	unlink(path);
	/* A run inside another tells that one in turn. */
	if (*mark)
		vb_witness_request();
	if (*mark || !WIFEXITED(wait_status) || WEXITSTATUS(wait_status))
		return 0;
	if (contains_libibverbs())
		vb_log("no request was carried out: %s has a statically linked libibverbs, which "
		       "cannot be replaced; link it with the shared library",
		       program);
	else
		vb_log("no request was carried out: the program ran without RDMA, so it may have "
		       "skipped its tests or turned to TCP");
	return EXIT_NO_TRAFFIC;
}

void vb_require_traffic_of(const char *name)
{
	if (!is_required)
		return;

	const char *directory = getenv("TMPDIR");

	path = vb_text("%s/verbena-witness-XXXXXX",
		       directory && *directory == '/' ? directory : "/tmp");

	int fd = mkostemp(path, O_CLOEXEC);
	void *byte = fd >= 0 && write(fd, "", 1) == 1 ? mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, 0)
						      : MAP_FAILED;

	if (byte == MAP_FAILED)
		vb_die(VB_EXIT_SETUP, "--require-traffic cannot make %s: %s", path,
		       strerror(errno));
	close(fd);
	mark = byte;
	program = name;
	vb_environment_set(VB_WITNESS_VARIABLE, path);
	vb_supervisor_at_end(judge);
}
