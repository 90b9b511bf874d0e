/* What explanations and reports call things: the names in verbs.h, without their prefixes. */
#pragma once

#include "base/phrase.h"
#include "object/qp.h"

const char *vb_word_for_state(unsigned state);
const char *vb_word_for_type(unsigned qp_type);
const char *vb_word_for_opcode(unsigned wr_opcode);
const char *vb_word_for_status(unsigned status);

void vb_say_access(struct vb_phrase *phrase, unsigned access);
void vb_say_identity(struct vb_phrase *phrase, const struct vb_identity *identity);
void vb_say_process(struct vb_phrase *phrase, vb_pid id);

/* Whether a signal or a debugger has stopped the process, as far as we can see. */
bool vb_process_is_suspended(vb_pid id);

/* "QP 0x40002 of pid 7 (server)" */
void vb_say_qp(struct vb_phrase *phrase, const struct vb_qp_record *qp);

/* "3.1 ms ago by pid 7 (server)" */
void vb_say_destruction(struct vb_phrase *phrase, const struct vb_destruction *destruction);
