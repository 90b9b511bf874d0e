/* The table of the calls that a rule can fail. */
#include "fault/calls.h"

#define FACTS(name, err, class) { #name, err, VB_CALL_##class },

const struct vb_call_facts vb_calls[VB_CALLS] = { VB_EACH_CALL(FACTS) };
