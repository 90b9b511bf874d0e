/* Creates the FIFOs that carry events to a process, and posts to them. */
#include "fabric/mailbox.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/explain.h"
#include "base/lifecycle.h"
#include "base/mutex.h"
#include "base/random.h"
#include "fabric/process.h"

/*
 * Posting uses raw system calls, because libc's are cancellation points and posters hold locks.
 * Few descriptors are kept, however many peers there are: they count against the program's limit.
 */
enum {
	KEPT_OPEN = 32
};

static struct vb_mutex kept_mutex = VB_MUTEX(VB_RANK_MAILBOXES);
static struct kept_mailbox {
	vb_address address;
	struct vb_descriptor descriptor;
} kept[KEPT_OPEN];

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
	return (int)syscall(SYS_openat, vb_fabric_dir(), name,
			    O_RDWR | O_NOFOLLOW | O_CLOEXEC | flags);
}

static struct kept_mailbox *kept_place(vb_address address)
{
	return &kept[vb_mix(address) % KEPT_OPEN];
}

static void evict(struct kept_mailbox *entry)
{
	vb_descriptor_close(&entry->descriptor);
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
	struct kept_mailbox *entry = kept_place(address);
	int fd = entry->address == address ? vb_descriptor_number(entry->descriptor) : -1;

	if (fd >= 0)
		return fd;
	evict(entry);
	entry->descriptor = vb_descriptor_keep(open_fifo(address, O_NONBLOCK));
	if (!vb_descriptor_is_set(entry->descriptor))
		return -1;
	entry->address = address;
	return vb_descriptor_number(entry->descriptor);
}

static bool write_message(int fd, const void *message, size_t size)
{
	if (syscall(SYS_write, fd, message, size) >= 0)
		return true;
	return errno == EAGAIN && fcntl(fd, F_SETPIPE_SZ, 2 * fcntl(fd, F_GETPIPE_SZ)) > 0 &&
	       syscall(SYS_write, fd, message, size) >= 0;
}

struct posting {
	vb_address address;
	const void *message;
	size_t size;
	int err;
};

static void post_aside(void *argument)
{
	struct posting *posting = argument;
	int fd = open_fifo(posting->address, O_NONBLOCK);

	posting->err = fd >= 0 && write_message(fd, posting->message, posting->size) ? 0 : errno;
}

bool vb_mailbox_post(vb_address address, const void *message, size_t size)
{
	struct posting posting = { address, message, size, 0 };
	int saved_errno = errno;

	vb_mutex_lock(&kept_mutex);

	int fd = reach(address);

	if (fd < 0 || !write_message(fd, message, size))
		posting.err = errno;
	/* An event must not be lost because its sender has used up its descriptors. */
	if (posting.err == EMFILE)
		vb_run_aside(post_aside, &posting);
	vb_mutex_unlock(&kept_mutex);
	if (posting.err == EMFILE || posting.err == ENFILE)
		vb_explain(
			"pid %d (%s) cannot pass on an event, for want of both a descriptor and a "
			"thread; raise ulimit -n or ulimit -u",
			getpid(), program_invocation_short_name);
	errno = saved_errno;
	return !posting.err;
}

void vb_mailboxes_let_go(void)
{
	vb_mutex_lock(&kept_mutex);
	evict_all();
	vb_mutex_unlock(&kept_mutex);
}

void vb_mailbox_withdraw(const struct vb_mailbox *mailbox, size_t size,
			 bool (*unwanted)(const void *message, const void *argument),
			 const void *argument)
{
	int waiting = 0;

	if (!vb_names_file(mailbox->fd, mailbox->file) || ioctl(mailbox->fd, FIONREAD, &waiting) ||
	    !waiting)
		return;

	/* Without memory or a descriptor the messages stay, and their reader skips them. */
	char *messages = malloc((size_t)waiting);

	vb_mutex_lock(&kept_mutex);

	int fd = messages ? reach(mailbox->address) : -1;
	long taken = fd < 0 ? 0 : syscall(SYS_read, fd, messages, waiting);

	for (long at = 0; at < taken; at += (long)size) {
		if (!unwanted(messages + at, argument))
			write_message(fd, messages + at, size);
	}
	vb_mutex_unlock(&kept_mutex);
	free(messages);
}

/* Returns a blocking descriptor, or -1. */
static int create(vb_address address)
{
	VB_HOLD_UP_EXIT;
	char name[VB_FILE_NAME_MAX];

	name_mailbox(address, name);
	if (mkfifoat(vb_fabric_dir(), name, S_IRUSR | S_IWUSR)) {
		errno = errno == ENOSPC ? ENOMEM : errno;
		return -1;
	}
	vb_fabric_share_file(name);

	int fd = open_fifo(address, 0), err = errno;

	if (fd < 0)
		unlinkat(vb_fabric_dir(), name, 0);
	errno = err;
	return fd;
}

static vb_address next_address(void)
{
	static _Atomic uint32_t next_serial = VB_MAILBOX_WELL_KNOWN;

	return vb_mailbox_address(vb_self, next_serial++);
}

int vb_mailbox_open(struct vb_mailbox *mailbox)
{
	mailbox->address = next_address();
	mailbox->fd = create(mailbox->address);
	if (mailbox->fd < 0)
		return errno;
	mailbox->file = vb_file_id_of(mailbox->fd);
	return 0;
}

static void remove_name(vb_address address)
{
	char name[VB_FILE_NAME_MAX];

	name_mailbox(address, name);
	unlinkat(vb_fabric_dir(), name, 0);
}

int vb_mailbox_watch(struct vb_watch *watch, vb_address address)
{
	watch->descriptor = vb_descriptor_keep(create(address));

	int err = vb_descriptor_is_set(watch->descriptor) ? vb_service_watch(watch) : errno;

	if (err) {
		vb_descriptor_close(&watch->descriptor);
		remove_name(address);
	}
	return err;
}

void vb_mailbox_close(struct vb_mailbox *mailbox)
{
	/* A forked child closes only its copy of the descriptor. */
	if (vb_self && vb_mailbox_owner(mailbox->address) == vb_self)
		remove_name(mailbox->address);
	vb_close_if_same(mailbox->fd, mailbox->file);
	vb_mutex_lock(&kept_mutex);
	if (kept_place(mailbox->address)->address == mailbox->address)
		evict(kept_place(mailbox->address));
	vb_mutex_unlock(&kept_mutex);
}

void vb_mailbox_park(struct vb_mailbox *mailbox, const char *parked_name)
{
	char name[VB_FILE_NAME_MAX];
	int directory_fd = vb_fabric_dir();

	if (vb_mailbox_owner(mailbox->address) != vb_self)
		return;
	name_mailbox(mailbox->address, name);
	renameat(directory_fd, name, directory_fd, parked_name);
	mailbox->address = 0;
}

void vb_mailbox_unpark(struct vb_mailbox *mailbox, const char *parked_name)
{
	char name[VB_FILE_NAME_MAX];
	int directory_fd = vb_fabric_dir();
	struct vb_mailbox fresh;

	if (mailbox->address)
		return;
	mailbox->address = next_address();
	name_mailbox(mailbox->address, name);
	if (!renameat(directory_fd, parked_name, directory_fd, name) ||
	    !vb_names_file(mailbox->fd, mailbox->file) || vb_mailbox_open(&fresh))
		return;
	/*
	 * After a fork, the other process has taken it. This one gets its own, at the same number.
	 */
	fcntl(fresh.fd, F_SETFL, fcntl(mailbox->fd, F_GETFL));
	dup3(fresh.fd, mailbox->fd, O_CLOEXEC);
	close(fresh.fd);
	fresh.fd = mailbox->fd;
	*mailbox = fresh;
}

static void lock_kept(void)
{
	vb_mutex_lock(&kept_mutex);
}

static void unlock_kept(void)
{
	vb_mutex_unlock(&kept_mutex);
}

static void forget_parent(void)
{
	evict_all();
	unlock_kept();
}

__attribute__((constructor)) static void install_hooks(void)
{
	vb_lifecycle_register(VB_ROOM_MAILBOX,
			      &(struct vb_lifecycle_hooks){ lock_kept, unlock_kept, forget_parent,
							    vb_mailboxes_let_go });
}
