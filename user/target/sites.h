/* Where in a function a probe may go. A breakpoint inside an instruction corrupts the target's
 * code, so every address here comes from decoding and is checked against the unwind tables.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct module;

#define MAX_RETURN_SITES 32
#define MAX_IFUNC_TARGETS 8

/* Where one return is seen: on its instruction, or at a cheaper place that stands for it. */
struct return_site {
	uint64_t address;
	bool is_moved;
	/* If it is moved, how to tell there what the registers will be at the return. */
	bool cfa_from_fp;
	uint16_t cfa_offset;
	uint8_t result_register;
	bool narrows_result;
};

struct function_sites {
	/* The cheapest address that every call passes exactly once with the argument registers
	 * and the frame pointer intact, and how far the stack pointer has dropped by then.
	 */
	uint64_t entry;
	uint32_t entry_sp_drop;
	bool entry_is_emulated;
	/* The same where the stack pointer has not moved, as a uretprobe requires. */
	uint64_t flat_entry;
	/* As good as `entry`, but never `flat_entry`; 0 if there is no such place. */
	uint64_t second_entry;
	uint32_t second_sp_drop;

	/* Those of split-off cold parts included. Empty if there is a problem. */
	struct return_site returns[MAX_RETURN_SITES];
	size_t return_count;
	/* Some path leaves by a jump to another function, and so passes none of the returns. */
	bool has_tail_jump;
	/* Static text on why the returns cannot be probed, or NULL. The entries still hold. */
	const char *problem;
};

/* Fails only if @address is not in code. @size may be 0 if the symbol has none. */
int sites__find(struct module *module, uint64_t address, uint64_t size,
		struct function_sites *sites);

/* For a function with a tail jump: takes in the returns of the functions that it jumps to, and
 * clears has_tail_jump, if all of them are in this file and can be probed.
 */
void sites__follow_tail_jumps(struct module *module, uint64_t address, uint64_t size,
			      struct function_sites *sites);

/* The functions among which an IFUNC resolver chooses. Returns how many; 0 if it cannot tell, or if
 * there are too many. A function whose address it loads from memory is not seen.
 */
size_t sites__ifunc_targets(struct module *module, uint64_t resolver, uint64_t size,
			    uint64_t targets[MAX_IFUNC_TARGETS]);

/* Reports each address that may follow a call instruction; a few false ones do no harm. */
void sites__for_each_call_return(struct module *module, void (*visit)(void *, uint64_t address),
				 void *context);
