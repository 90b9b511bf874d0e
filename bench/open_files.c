/*
 * What the shim costs a program that opens other files. It opens each through the shim and straight
 * through libc, in turns, because two runs of a program differ by more than the shim costs.
 */
#include "timing.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/lib-names.h>
#include <unistd.h>

enum {
	FILES = 100,
	ROUNDS = 1000
};

struct way {
	int (*open)(const char *path, int flags, ...);
	int (*close)(int fd);
	uint64_t time;
};

static char paths[FILES][64];

static void open_all(struct way *way)
{
	uint64_t start = nanoseconds();

	for (int i = 0; i < FILES; i++) {
		int fd = way->open(paths[i], O_RDONLY);

		check(fd < 0 || way->close(fd) ? errno : 0, paths[i]);
	}
	way->time = nanoseconds() - start;
}

static int compare(const void *one, const void *other)
{
	return (*(const double *)one > *(const double *)other) -
	       (*(const double *)one < *(const double *)other);
}

int main(void)
{
	char directory[] = "/tmp/verbena-bench-XXXXXX";
	static double ratios[ROUNDS];
	void *libc = dlopen(LIBC_SO, RTLD_NOW | RTLD_NOLOAD);
	struct way ways[2] = { { .open = open, .close = close },
			       { .open = dlsym(libc, "open"), .close = dlsym(libc, "close") } };

	check(!mkdtemp(directory) || chdir(directory) ? errno : 0, directory);
	/* Half of the paths are relative, which costs the shim more. */
	for (int i = 0; i < FILES; i++) {
		snprintf(paths[i], sizeof(paths[i]), "%s/file-%d", i % 2 ? directory : ".", i);
		check(close(creat(paths[i], 0600)) ? errno : 0, paths[i]);
	}
	for (int round = 0; round < ROUNDS; round++) {
		for (int turn = round; turn < round + 2; turn++)
			open_all(&ways[turn % 2]);
		ratios[round] = (double)ways[0].time / (double)ways[1].time;
	}
	for (int i = 0; i < FILES; i++)
		unlink(paths[i]);
	rmdir(directory);
	qsort(ratios, ROUNDS, sizeof(*ratios), compare);
	printf("percent %.2f\n", 100 * (ratios[ROUNDS / 2] - 1));
	return 0;
}
