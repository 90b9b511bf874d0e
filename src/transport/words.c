/* Names states, opcodes, QPs and processes for explanations. */
#include "transport/words.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/newer_verbs.h"
#include "object/key.h"

#define WORD(prefix, name) [prefix##name] = #name
#define WORD_IN(words, value) ((value) < VB_COUNT(words) && (words)[value] ? (words)[value] : "?")

const char *vb_word_for_state(unsigned state)
{
	static const char *const words[] = {
		WORD(IBV_QPS_, RESET), WORD(IBV_QPS_, INIT), WORD(IBV_QPS_, RTR),
		WORD(IBV_QPS_, RTS),   WORD(IBV_QPS_, SQD),  WORD(IBV_QPS_, SQE),
		WORD(IBV_QPS_, ERR),
	};

	return WORD_IN(words, state);
}

const char *vb_word_for_type(unsigned qp_type)
{
	static const char *const words[] = {
		WORD(IBV_QPT_, RC),	    WORD(IBV_QPT_, UC),	      WORD(IBV_QPT_, UD),
		WORD(IBV_QPT_, RAW_PACKET), WORD(IBV_QPT_, XRC_SEND), WORD(IBV_QPT_, XRC_RECV),
	};

	return WORD_IN(words, qp_type);
}

const char *vb_word_for_opcode(unsigned wr_opcode)
{
	static const char *const words[] = {
		WORD(IBV_WR_, RDMA_WRITE),
		WORD(IBV_WR_, RDMA_WRITE_WITH_IMM),
		WORD(IBV_WR_, SEND),
		WORD(IBV_WR_, SEND_WITH_IMM),
		WORD(IBV_WR_, RDMA_READ),
		WORD(IBV_WR_, ATOMIC_CMP_AND_SWP),
		WORD(IBV_WR_, ATOMIC_FETCH_AND_ADD),
		WORD(IBV_WR_, LOCAL_INV),
		WORD(IBV_WR_, BIND_MW),
		WORD(IBV_WR_, SEND_WITH_INV),
		WORD(IBV_WR_, TSO),
		WORD(VB_WR_, FLUSH),
		WORD(IBV_WR_, ATOMIC_WRITE),
	};

	return WORD_IN(words, wr_opcode);
}

const char *vb_word_for_status(unsigned status)
{
	static const char *const words[] = {
		WORD(IBV_WC_, SUCCESS),
		WORD(IBV_WC_, LOC_LEN_ERR),
		WORD(IBV_WC_, LOC_QP_OP_ERR),
		WORD(IBV_WC_, LOC_EEC_OP_ERR),
		WORD(IBV_WC_, LOC_PROT_ERR),
		WORD(IBV_WC_, WR_FLUSH_ERR),
		WORD(IBV_WC_, MW_BIND_ERR),
		WORD(IBV_WC_, BAD_RESP_ERR),
		WORD(IBV_WC_, LOC_ACCESS_ERR),
		WORD(IBV_WC_, REM_INV_REQ_ERR),
		WORD(IBV_WC_, REM_ACCESS_ERR),
		WORD(IBV_WC_, REM_OP_ERR),
		WORD(IBV_WC_, RETRY_EXC_ERR),
		WORD(IBV_WC_, RNR_RETRY_EXC_ERR),
		WORD(IBV_WC_, LOC_RDD_VIOL_ERR),
		WORD(IBV_WC_, REM_INV_RD_REQ_ERR),
		WORD(IBV_WC_, REM_ABORT_ERR),
		WORD(IBV_WC_, INV_EECN_ERR),
		WORD(IBV_WC_, INV_EEC_STATE_ERR),
		WORD(IBV_WC_, FATAL_ERR),
		WORD(IBV_WC_, RESP_TIMEOUT_ERR),
		WORD(IBV_WC_, GENERAL_ERR),
		WORD(IBV_WC_, TM_ERR),
		WORD(IBV_WC_, TM_RNDV_INCOMPLETE),
	};

	return WORD_IN(words, status);
}

void vb_say_access(struct vb_phrase *phrase, unsigned access)
{
	static const char *const words[] = { "LOCAL_WRITE",	"REMOTE_WRITE", "REMOTE_READ",
					     "REMOTE_ATOMIC",	"MW_BIND",	"ZERO_BASED",
					     "ON_DEMAND",	"HUGETLB",	"FLUSH_GLOBAL",
					     "FLUSH_PERSISTENT" };

	vb_say_flags(phrase, access & ~(unsigned)(VB_ACCESS_LOCAL | VB_ACCESS_OWNS_MAPPING), words,
		     VB_COUNT(words));
}

void vb_say_identity(struct vb_phrase *phrase, const struct vb_identity *identity)
{
	vb_say(phrase, "pid %d (%.*s)", identity->pid, (int)sizeof(identity->program),
	       identity->program);
}

void vb_say_process(struct vb_phrase *phrase, vb_pid id)
{
	const struct vb_process *process = vb_process_get(id);

	if (vb_process_id(process) != id) {
		vb_say(phrase, "an earlier process");
		return;
	}
	vb_say_identity(phrase, &process->identity);
	if (*process->node_name)
		vb_say(phrase, " on %s", process->node_name);
}

bool vb_process_is_suspended(vb_pid id)
{
	const struct vb_process *process = vb_process_get(id);
	char path[32], text[128] = "";

	if (!vb_process_alive(id) || !process->pid_namespace ||
	    process->pid_namespace != vb_process_get(vb_self)->pid_namespace)
		return false;
	snprintf(path, sizeof(path), "/proc/%d/stat", process->linux_pid);

	/* Raw calls, at which no thread is cancelled. */
	long fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return false;
	syscall(SYS_read, fd, text, sizeof(text) - 1);
	syscall(SYS_close, fd);

	const char *name_end = strrchr(text, ')');

	return name_end && (!strncmp(name_end, ") T", 3) || !strncmp(name_end, ") t", 3));
}

void vb_say_qp(struct vb_phrase *phrase, const struct vb_qp_record *qp)
{
	vb_say(phrase, "QP %#x of ", qp->qpn);
	vb_say_process(phrase, qp->object.owner);
}

void vb_say_destruction(struct vb_phrase *phrase, const struct vb_destruction *destruction)
{
	vb_say_duration(phrase, vb_now() - destruction->time);
	vb_say(phrase, " ago by ");
	vb_say_identity(phrase, &destruction->by);
}
