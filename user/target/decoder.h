/* Machine code, reduced to what choosing probe sites needs. One decoder per CPU, all built on every
 * CPU.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "maps.h"

enum instruction_kind {
	INSN_PLAIN,
	INSN_NOP,
	INSN_TRAP,
	INSN_CALL,
	INSN_JUMP,
	INSN_CONDITIONAL_JUMP,
	INSN_INDIRECT_JUMP,
	INSN_RETURN,
	INSN_REFUSED_RETURN, /* Linux places no probe on it */
};

enum store_kind {
	STORES_NOTHING,
	STORES_OWN_VARIABLE, /* a global, a thread-local or a place on the stack */
	STORES_WORD,
	STORES_ANYTHING,
};

/* All that an instruction does, if it is of the few kinds that epilogues are made of. */
struct epilogue_step {
	bool is_known;
	bool sp_from_fp; /* the stack pointer becomes the frame pointer, before the addition */
	int32_t sp_addend;
	uint32_t sets;	/* a mask of one other register, or 0 */
	bool has_value; /* which it sets that register to; a stored word always has one */
	enum store_kind stores;
	struct formula value, address;
};

/* All that an instruction does, if an entry probe that can do without `sets` may move past it. */
struct prologue_step {
	bool is_known;
	uint32_t sets;	 /* a mask of registers, never the stack or frame pointer or the link */
	uint32_t copies; /* the register that it sets that one from, whole; or 0 */
	int32_t offset;	 /* from the stack pointer as the instruction leaves it, for the rest */
	uint32_t stored_bytes;
	bool stores_anywhere;
	bool saves_frame_record; /* aarch64's pair of frame pointer and return address */
	bool sets_fp;		 /* to that place */
};

struct instruction {
	uint64_t address;
	uint64_t target;   /* of a direct jump or call */
	uint64_t constant; /* a value, perhaps an address, that it puts in a register; or 0 */
	uint64_t data;	   /* an address that it treats as data, such as a table to jump by; or 0 */
	enum instruction_kind kind;
	uint32_t size;
	bool constant_is_absolute; /* not relative to the program counter */

	/* Masks of general registers, for telling a switch from a call through a pointer. */
	uint32_t writes; /* may hold more than it really writes */
	uint32_t jumps_through;
	bool adds_registers;
	bool jumps_by_table; /* `data` is an array of absolute addresses */
	bool releases_stack;
	uint32_t limit; /* the number that it compares with, as before indexing a table; or 0 */

	/* For moving the entry probe. */
	bool emulated;	/* a probe here needs no single step */
	bool skippable; /* arguments, the caller's memory and the frame pointer are untouched */
	bool rewritten; /* new kernels turn a probe here into a call, which writes below sp */
	uint32_t sp_drop;
	struct prologue_step prologue;

	/* For moving a return probe. */
	bool reads_canary;
	uint8_t condition; /* of an emulated conditional jump, by its number in machine code */
	struct epilogue_step epilogue;
};

/* Whether the next instruction may run after it. */
static inline bool instruction__goes_on(const struct instruction *insn)
{
	return insn->kind == INSN_PLAIN || insn->kind == INSN_NOP || insn->kind == INSN_CALL ||
	       insn->kind == INSN_CONDITIONAL_JUMP;
}

struct listing {
	struct instruction *instructions; /* the caller frees it, also on failure */
	size_t count;
};

struct decoder {
	/* CFA - sp at a function's first instruction and at its returns. */
	int64_t frameless_cfa;
	/* Whether compilers may leave epilogues out of the CFI, as clang did before version 15. */
	bool lax_epilogues;
	bool emulates_returns; /* and indirect jumps, so that no probe needs to move off one */
	/* The size of a linker's detour around a CPU erratum, or 0 if there are none. */
	size_t veneer_size;
	/* Decodes all of @code into an empty listing, or returns -EILSEQ. */
	int (*decode)(const uint8_t *code, size_t size, uint64_t address, struct listing *listing);
	/* The length of the call that may start at @code, or 0. Sets @target for a direct one. */
	size_t (*match_call)(const uint8_t *code, size_t size, uint64_t address, uint64_t *target);
	size_t alignment;
	uint32_t source_registers[SOURCE_RETURN]; /* masks, by enum operand_source */
	/* Masks, for a CPU that has epilogue steps. */
	uint32_t result_register, argument_register, fp_register, preserved_registers;
};

#define MAX_CALL_BYTES 8

extern const struct decoder decoder_x86_64;
extern const struct decoder decoder_aarch64;
