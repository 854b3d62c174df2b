/* Where in a function a probe may go. A breakpoint inside an instruction corrupts the target's
 * code, so every address here comes from decoding and is checked against the unwind tables.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "maps.h"

struct module;

#define MAX_RETURN_SITES 32
#define MAX_IFUNC_TARGETS 8

enum return_place {
	RETURN_IN_PLACE,     /* the registers are those of the return */
	RETURN_MOVED,	     /* at a cheaper or earlier place that stands for it */
	RETURN_OUT_OF_SIGHT, /* at a tail jump that cannot be followed, so with no result */
};

/* Where one way out of a function is seen. */
struct return_site {
	uint64_t address;
	enum return_place place;
	struct moved_return moved;
	bool is_stepped; /* the kernel must single-step the instruction */
	bool only_fails; /* no call that succeeds comes here */
};

struct function_sites {
	/* The cheapest address that every call passes exactly once with the needed arguments
	 * intact, and how far the stack pointer has dropped by then.
	 */
	uint64_t entry;
	uint32_t entry_sp_drop;
	bool entry_has_own_frame; /* the frame pointer leads to a record with the caller's */
	bool entry_is_emulated;
	uint8_t entry_copies[REGISTER_ARGUMENTS]; /* as in `struct site` */

	/* Those of split-off cold parts included. Empty if there is a problem. */
	struct return_site returns[MAX_RETURN_SITES];
	size_t return_count;
	/* Some path leaves by a jump to another function, and so passes none of the returns. */
	bool has_tail_jump;
	/* It has no return and makes no call: it only hands its work on. */
	bool only_jumps;
	/* Static text on why the returns cannot be probed, or NULL. The entries still hold. */
	const char *problem;
};

/* What the probes of a function read. The less that is, the further they can move. */
struct site_needs {
	uint32_t sources;  /* a bit for each enum operand_source that the entry probe reads */
	bool takes_copies; /* it can read an argument from another register */
	bool reads_memory_at_entry;
	enum unstored tolerates; /* at the returns */
	enum success_test success;
};

#define NEEDS_EVERYTHING \
	((struct site_needs){ UINT32_MAX, false, true, UNSTORED_NOTHING, SUCCESS_AT_RETURN })

/* Fails only if @address is not in code. @size may be 0 if the symbol has none. */
int sites__find(struct module *module, uint64_t address, uint64_t size, struct site_needs needs,
		struct function_sites *sites);

/* For a function with a tail jump: takes in the returns of the functions in this file that it jumps
 * to, and gives every other jump a site of its own. Clears has_tail_jump if that covers every way
 * out and finds a result; otherwise changes nothing.
 */
void sites__follow_tail_jumps(struct module *module, uint64_t address, uint64_t size,
			      struct site_needs needs, struct function_sites *sites);
size_t sites__count(const struct function_sites *sites, enum return_place place);
/* Of the returns that a call may take when it succeeds. */
size_t sites__single_stepped(const struct function_sites *sites);
/* Whether the entry's trap also stands for a return. */
bool sites__entry_also_returns(const struct function_sites *sites);

/* The functions among which an IFUNC resolver chooses. Returns how many; 0 if it cannot tell, or if
 * there are too many. A function whose address it loads from memory is not seen.
 */
size_t sites__ifunc_targets(struct module *module, uint64_t resolver, uint64_t size,
			    uint64_t targets[MAX_IFUNC_TARGETS]);

/* Reports each address that may follow a call instruction; a few false ones do no harm. */
void sites__for_each_call_return(struct module *module, void (*visit)(void *, uint64_t address),
				 void *context);
