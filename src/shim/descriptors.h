/* The handling of descriptors, for calls that a program makes through syscall(). */
#pragma once

/* As close_range(), but it steps over the descriptors that we keep. */
int vb_close_range(unsigned first, unsigned last, int flags);

/* Bracket a call that puts a descriptor at that number. The second returns `result`. */
void vb_before_replacing_descriptor(int number);
int vb_after_replacing_descriptor(int result);
