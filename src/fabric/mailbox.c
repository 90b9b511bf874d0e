#include "fabric/mailbox.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/fork.h"
#include "base/random.h"
#include "fabric/process.h"

/*
 * Posting uses raw system calls, because libc's are cancellation points and posters hold locks.
 * Few descriptors are kept, however many peers there are: they count against the program's limit.
 */
enum {
	KEPT_OPEN = 32
};

static pthread_mutex_t kept_mutex = PTHREAD_MUTEX_INITIALIZER;
static struct vb_mailbox kept[KEPT_OPEN];

static void name_mailbox(vb_address address, char name[VB_FILE_NAME_MAX])
{
	char suffix[24];

	snprintf(suffix, sizeof(suffix), "mailbox-%u", (uint32_t)address);
	vb_process_file(vb_mailbox_owner(address), suffix, name);
}

/* For reading as well as writing, so that a vanished owner raises no SIGPIPE. */
static int open_fifo(vb_address address, int flags)
{
	char name[VB_FILE_NAME_MAX];

	name_mailbox(address, name);
	return (int)syscall(SYS_openat, vb_fabric_dir(), name, O_RDWR | O_CLOEXEC | flags);
}

static struct vb_mailbox *kept_place(vb_address address)
{
	return &kept[vb_mix(address) % KEPT_OPEN];
}

static void evict(struct vb_mailbox *entry)
{
	if (entry->address)
		syscall(SYS_close, entry->fd);
	entry->address = 0;
}

static void evict_all(void)
{
	for (int i = 0; i < KEPT_OPEN; i++)
		evict(&kept[i]);
}

/* A non-blocking descriptor, valid while `kept_mutex` is held; or -1. */
static int reach(vb_address address)
{
	struct vb_mailbox *entry = kept_place(address);

	if (entry->address == address)
		return entry->fd;
	evict(entry);
	entry->fd = open_fifo(address, O_NONBLOCK);
	if (entry->fd < 0 && errno == EMFILE) {
		evict_all();
		entry->fd = open_fifo(address, O_NONBLOCK);
	}
	if (entry->fd >= 0)
		entry->address = address;
	return entry->fd;
}

static bool write_message(int fd, const void *message, size_t size)
{
	if (syscall(SYS_write, fd, message, size) >= 0)
		return true;
	return errno == EAGAIN && fcntl(fd, F_SETPIPE_SZ, 2 * fcntl(fd, F_GETPIPE_SZ)) > 0 &&
	       syscall(SYS_write, fd, message, size) >= 0;
}

bool vb_mailbox_post(vb_address address, const void *message, size_t size)
{
	int saved_errno = errno;

	pthread_mutex_lock(&kept_mutex);

	int fd = reach(address);
	bool posted = fd >= 0 && write_message(fd, message, size);

	pthread_mutex_unlock(&kept_mutex);
	errno = saved_errno;
	return posted;
}

void vb_mailboxes_let_go(void)
{
	pthread_mutex_lock(&kept_mutex);
	evict_all();
	pthread_mutex_unlock(&kept_mutex);
}

void vb_mailbox_withdraw(const struct vb_mailbox *mailbox, size_t size,
			 bool (*unwanted)(const void *message, const void *argument),
			 const void *argument)
{
	int waiting = 0;

	if (ioctl(mailbox->fd, FIONREAD, &waiting) || !waiting)
		return;

	/* Without memory the messages stay, and their reader skips them. */
	char *messages = malloc((size_t)waiting);

	pthread_mutex_lock(&kept_mutex);

	int fd = messages ? reach(mailbox->address) : -1;
	long taken = fd < 0 ? 0 : syscall(SYS_read, fd, messages, waiting);

	for (long at = 0; at < taken; at += (long)size) {
		if (!unwanted(messages + at, argument))
			write_message(fd, messages + at, size);
	}
	pthread_mutex_unlock(&kept_mutex);
	free(messages);
}

int vb_mailbox_open_at(struct vb_mailbox *mailbox, vb_address address)
{
	char name[VB_FILE_NAME_MAX];

	name_mailbox(address, name);
	if (mkfifoat(vb_fabric_dir(), name, S_IRUSR | S_IWUSR))
		return errno == ENOSPC ? ENOMEM : errno;
	*mailbox = (struct vb_mailbox){ address, open_fifo(address, 0) };
	if (mailbox->fd >= 0)
		return 0;

	int err = errno;

	unlinkat(vb_fabric_dir(), name, 0);
	return err;
}

int vb_mailbox_open(struct vb_mailbox *mailbox)
{
	static _Atomic uint32_t next_serial = VB_MAILBOX_WELL_KNOWN;

	return vb_mailbox_open_at(mailbox, vb_mailbox_address(vb_self, next_serial++));
}

void vb_mailbox_close(struct vb_mailbox *mailbox)
{
	char name[VB_FILE_NAME_MAX];

	/* A forked child closes only its copy of the descriptor. */
	if (vb_mailbox_owner(mailbox->address) == vb_self) {
		name_mailbox(mailbox->address, name);
		unlinkat(vb_fabric_dir(), name, 0);
	}
	close(mailbox->fd);
	pthread_mutex_lock(&kept_mutex);
	if (kept_place(mailbox->address)->address == mailbox->address)
		evict(kept_place(mailbox->address));
	pthread_mutex_unlock(&kept_mutex);
}

static void lock_kept(void)
{
	pthread_mutex_lock(&kept_mutex);
}

static void unlock_kept(void)
{
	pthread_mutex_unlock(&kept_mutex);
}

static void forget_parent(void)
{
	evict_all();
	unlock_kept();
}

__attribute__((constructor)) static void handle_forks(void)
{
	vb_fork_register(VB_FORK_MAILBOX,
			 &(struct vb_fork_hooks){ lock_kept, unlock_kept, forget_parent, NULL });
}
