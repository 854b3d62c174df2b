/* How to get from one frame to its caller. CFA is DWARF's canonical frame address: the stack
 * pointer before the call. "fp" is rbp or x29, whether or not the code uses it as a frame pointer.
 */
#pragma once

#ifndef __bpf__
#include <linux/types.h>
#endif

enum unwind_kind {
	UNWIND_UNSUPPORTED,  /* a real frame, but no safe way past it */
	UNWIND_NOT_CODE,     /* not a frame at all: the address is in no executable mapping */
	UNWIND_OUTERMOST,    /* the return address is undefined: _start, clone */
	UNWIND_SP,	     /* CFA = sp + cfa_offset */
	UNWIND_FP,	     /* CFA = fp + cfa_offset */
	UNWIND_REALIGNED,    /* x86_64: CFA = *(fp + cfa_offset), and the caller's fp is *fp */
	UNWIND_SIGNAL,	     /* x86_64: sp points at the kernel's ucontext */
	UNWIND_FRAME_RECORD, /* aarch64 without CFI: fp points at the caller's fp and pc */
};

struct unwind_rule {
	__u32 kind;
	__s32 cfa_offset;
	__s32 ra_offset; /* the return address is at CFA + this */
	__s32 fp_offset; /* the caller's fp is at CFA + this; 0 if the frame leaves fp alone */
};
