/* Joins this process to its fabric, and tracks and wakes the other processes. */
#include "fabric/process.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/single_threaded.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/biased_lock.h"
#include "base/handover.h"
#include "base/lifecycle.h"
#include "base/mutex.h"
#include "fabric/mailbox.h"
#include "fabric/service.h"
#include "fabric/stats.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the futex is the low half of `life`");

enum {
	FREED_AT_ONCE = 64,
	SPARE_GUARDS = 48
};

_Atomic vb_pid vb_self;

static struct vb_mutex join_mutex = VB_MUTEX(VB_RANK_JOIN);
static void (*alert_handler)(void);

void vb_process_file(vb_pid id, const char *suffix, char name[VB_FILE_NAME_MAX])
{
	snprintf(name, VB_FILE_NAME_MAX, VB_PROCESS_FILE_PREFIX "%u-%s", id, suffix);
}

static bool remove_if_orphaned(int directory_fd, const char *name)
{
	vb_pid id = (vb_pid)strtoul(name + strlen(VB_PROCESS_FILE_PREFIX), NULL, 10);

	if (VB_PID_SLOT(id) < atomic_load(&vb_fabric->process_count) && !vb_process_alive(id))
		unlinkat(directory_fd, name, 0);
	return false;
}

/* Files first, so that a reaper who is killed leaves the next one a reason to look. */
static void free_slots(const uint64_t *lives, size_t count)
{
	vb_directory_find(vb_fabric_dir(), VB_PROCESS_FILE_PREFIX, remove_if_orphaned);
	while (count--) {
		uint64_t seen = lives[count];

		atomic_compare_exchange_strong(&vb_process_get((vb_pid)(seen >> 32))->life, &seen,
					       seen >> 32 << 32);
	}
}

void vb_process_reap(void)
{
	uint64_t dead[FREED_AT_ONCE];
	size_t count = 0;

	for (uint32_t slot = atomic_load(&vb_fabric->process_count); slot--;) {
		dead[count] = atomic_load(&vb_fabric->processes[slot].life);
		if (dead[count] & FUTEX_OWNER_DIED)
			count++;
		if (count == FREED_AT_ONCE || (count && !slot)) {
			free_slots(dead, count);
			count = 0;
		}
	}
}

/*
 * Asks the kernel to mark `word` when this thread ends. It replaces libc's list of robust mutexes,
 * which the service thread never uses.
 */
static bool mark_on_death(_Atomic uint64_t *word)
{
	static struct robust_list_head head;
	static struct robust_list entry;

	head.list.next = &entry;
	entry.next = &head.list;
	head.futex_offset = (long)((uintptr_t)word - (uintptr_t)&entry);
	return !syscall(SYS_set_robust_list, &head, sizeof(head));
}

static void describe_self(struct vb_process *process)
{
	struct stat pid_namespace;

	atomic_store(&process->attention, 0);
	atomic_store(&process->host, 0);
	atomic_store(&process->wire, 0);
	atomic_store(&process->is_absent, false);
	atomic_store(&process->has_changed_user, false);
	memset((void *)process->drops, 0, sizeof(process->drops));
	memset(process->addresses, 0, sizeof(process->addresses));
	process->linux_pid = getpid();
	process->identity = (struct vb_identity){ .pid = process->linux_pid };
	memcpy(process->identity.program, program_invocation_short_name,
	       strnlen(program_invocation_short_name, sizeof(process->identity.program)));
	strncpy(process->node_name, vb_own_node_name(), sizeof(process->node_name) - 1);
	process->pid_namespace =
		stat("/proc/thread-self/ns/pid", &pid_namespace) ? 0 : pid_namespace.st_ino;
}

static int claim_slot(vb_pid *id)
{
	for (uint32_t slot = 0; slot < VB_MAX_PROCESSES; slot++) {
		struct vb_process *process = &vb_fabric->processes[slot];

		if (!vb_fabric_extend(&vb_fabric->process_count, slot + 1, vb_fabric->processes,
				      sizeof(*process)))
			return ENOMEM;

		uint64_t seen = atomic_load(&process->life);
		uint32_t generation = (uint32_t)(seen >> 32) / VB_MAX_PROCESSES;

		/* Dead slots wait for the reaper, and worn-out ones are never used again. */
		if ((uint32_t)seen || generation + 1 == VB_PID_NEVER_ALIVE / VB_MAX_PROCESSES)
			continue;
		if (!mark_on_death(&process->life))
			return errno;
		*id = (generation + 1) * VB_MAX_PROCESSES + slot;
		if (atomic_compare_exchange_strong(&process->life, &seen,
						   (uint64_t)*id << 32 | (uint32_t)gettid())) {
			describe_self(process);
			return 0;
		}
	}
	return EUSERS;
}

static void take_alerts(struct vb_watch *watch)
{
	char drained[256];

	/* Alerts carry nothing: the reasons are in `attention`. */
	if (read(vb_descriptor_number(watch->descriptor), drained, sizeof(drained)) > 0 &&
	    alert_handler)
		alert_handler();
}

static struct vb_watch alerts = { .ready = take_alerts };

/* Now, because threads first need their guards where they cannot well refuse, as in a poll. */
static bool reserve_guards(vb_pid id)
{
	uint32_t count = (VB_PID_SLOT(id) + 1) * (VB_MAX_GUARDS / VB_MAX_PROCESSES) + SPARE_GUARDS;

	return vb_fabric_reserve(vb_fabric->guards,
				 VB_MIN(count, VB_MAX_GUARDS) * sizeof(struct vb_guard));
}

/* On the service thread, whose end is the process's death as peers see it. */
static int register_process(void)
{
	vb_pid id = 0;
	int err = claim_slot(&id);

	if (!err && !reserve_guards(id))
		err = ENOMEM;
	if (!err)
		err = vb_mailbox_watch(&alerts, vb_mailbox_address(id, VB_MAILBOX_ALERTS));
	if (!err)
		vb_self = id;
	return err;
}

static bool join(struct vb_error *error)
{
	if (!vb_fabric_open(error))
		return false;
	vb_process_reap();
	/* It is quick only until the service thread starts. */
	if (__libc_single_threaded)
		vb_biased_locks_enable();

	int err = vb_service_start(register_process);

	return !err || vb_fail(error, err == ENOSPC ? ENOMEM : err, "cannot join fabric %s: %s",
			       vb_settings()->fabric, strerror(err));
}

bool vb_process_join(struct vb_error *error)
{
	vb_mutex_lock(&join_mutex);

	bool joined = vb_self || join(error);

	vb_mutex_unlock(&join_mutex);
	return joined;
}

void vb_process_leave(void)
{
	if (!vb_self)
		return;

	_Atomic uint64_t *life = &vb_process_get(vb_self)->life;
	uint64_t alive = atomic_load(life);

	vb_stats_note_membership();
	vb_service_stop();
	/* The kernel has done this, unless the thread could not be woken. */
	if (alive >> 32 == vb_self && (alive & FUTEX_TID_MASK))
		atomic_compare_exchange_strong(life, &alive, alive >> 32 << 32 | FUTEX_OWNER_DIED);
	vb_run_leave_hooks();
	/* Nobody joins while `vb_self` is set, and the steps above take locks of earlier ranks. */
	vb_mutex_lock(&join_mutex);
	vb_descriptor_close(&alerts.descriptor);
	vb_self = 0;
	vb_process_reap();
	vb_mutex_unlock(&join_mutex);
}

void vb_process_alert(vb_pid id, enum vb_attention attention)
{
	if (!vb_process_alive(id))
		return;
	atomic_fetch_or(&vb_process_get(id)->attention, attention);
	vb_mailbox_post(vb_mailbox_address(id, VB_MAILBOX_ALERTS), "", 1);
}

void vb_process_on_alert(void (*handler)(void))
{
	alert_handler = handler;
}

static void lock_joining(void)
{
	vb_mutex_lock(&join_mutex);
}

static void unlock_joining(void)
{
	vb_mutex_unlock(&join_mutex);
}

static void forget_parent(void)
{
	vb_descriptor_close(&alerts.descriptor);
	vb_self = 0;
	unlock_joining();
}

static void leave_at_exit(void)
{
	vb_handover_set(NULL, 0);
	vb_fabric_resign();
}

__attribute__((constructor)) static void install_hooks(void)
{
	vb_exit_register(VB_ROOM_PROCESS, leave_at_exit);
	vb_lifecycle_register(
		VB_ROOM_PROCESS,
		&(struct vb_lifecycle_hooks){ lock_joining, unlock_joining, forget_parent, NULL });
}
