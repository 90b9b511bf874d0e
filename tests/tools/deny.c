/* Runs a program with some system calls failing, as under a container's seccomp profile. */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static const struct {
	const char *name;
	unsigned number;
} known_calls[] = {
	{ "process_vm_readv", SYS_process_vm_readv },
	{ "process_vm_writev", SYS_process_vm_writev },
	{ "userfaultfd", SYS_userfaultfd },
	{ "unshare", SYS_unshare },
};

static int deny_number(unsigned number)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { .len = sizeof(filter) / sizeof(*filter), .filter = filter };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
		return -1;
	return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
}

static int deny(const char *name)
{
	for (size_t i = 0; i < sizeof(known_calls) / sizeof(*known_calls); i++)
		if (!strcmp(name, known_calls[i].name))
			return deny_number(known_calls[i].number);
	errno = ENOSYS;
	return -1;
}

int main(int argc, char **argv)
{
	int next = 1;

	for (; next < argc && strcmp(argv[next], "--") != 0; next++) {
		if (deny(argv[next])) {
			perror(argv[next]);
			return 1;
		}
	}
	if (++next >= argc) {
		fputs("usage: deny CALL... -- PROGRAM [ARGUMENT...]\n", stderr);
		return 2;
	}
	execvp(argv[next], argv + next);
	perror(argv[next]);
	return 127;
}
