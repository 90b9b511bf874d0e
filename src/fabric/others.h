/*
 * Looking into the other fabrics of this machine, to explain a failure. Their files are only read,
 * never mapped or locked, and nothing in them is trusted.
 */
#pragma once

#include "base/phrase.h"
#include "fabric/ports.h"

/*
 * Each names the fabric, and the process in it, that has the thing. If none does, it returns false
 * and says only whose fabrics we may not look into, as a clause that starts with "; ", if any.
 */
bool vb_others_say_qp(struct vb_phrase *phrase, uint32_t qpn);
bool vb_others_say_listener(struct vb_phrase *phrase, uint32_t host,
			    const struct vb_port_name *name);
