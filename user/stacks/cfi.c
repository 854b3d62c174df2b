#include "stacks/cfi.h"

#include <dwarf.h>
#include <stdlib.h>

#include "target/frames.h"
#include "target/module_internal.h"

/* Where the kernel's ucontext keeps the interrupted rsp. */
#define UCONTEXT_RSP_OFFSET 160

enum saved_place {
	SAVED_ELSEWHERE,
	SAVED_UNDEFINED,
	SAVED_UNCHANGED,
	SAVED_AT_CFA,
	SAVED_AT_RBP
};

struct saved_register {
	enum saved_place place;
	int32_t offset;
};

static const struct unwind_rule unsupported = { .kind = UNWIND_UNSUPPORTED };

static bool fits(int64_t value)
{
	return value >= INT32_MIN && value <= INT32_MAX;
}

/* A register that the CFI never mentions gets libdw's default for the ABI: "unchanged" for rbp, x29
 * and x30. So an undefined return address is always one that the file declares.
 */
static struct saved_register find_saved(Dwarf_Frame *state, int number)
{
	struct saved_register saved = { .place = SAVED_ELSEWHERE };
	Dwarf_Op storage[3], *ops;
	size_t count;

	if (dwarf_frame_register(state, number, storage, &ops, &count))
		return saved;
	if (!count) {
		saved.place = ops ? SAVED_UNDEFINED : SAVED_UNCHANGED;
		return saved;
	}
	/* libdw starts every location, expressions included, by pushing the CFA. */
	if (count != 2 || ops[0].atom != DW_OP_call_frame_cfa || !fits((int64_t)ops[1].number))
		return saved;
	saved.offset = (int32_t)ops[1].number;
	if (ops[1].atom == DW_OP_plus_uconst && saved.offset < 0)
		saved.place = SAVED_AT_CFA;
	else if (ops[1].atom == DW_OP_breg6 && saved.offset == 0)
		saved.place = SAVED_AT_RBP;
	return saved;
}

/* Matches CFA = *(register + offset), where @base is the register's DW_OP_breg. */
static bool cfa_is_loaded(Dwarf_Frame *state, uint8_t base, int32_t *offset)
{
	Dwarf_Op *ops;
	size_t count;

	if (dwarf_frame_cfa(state, &ops, &count) || count != 2 || ops[0].atom != base ||
	    ops[1].atom != DW_OP_deref || !fits((int64_t)ops[0].number))
		return false;
	*offset = (int32_t)ops[0].number;
	return true;
}

static struct unwind_rule ordinary_rule(struct cfa_rule cfa, struct saved_register ra,
					struct saved_register fp)
{
	if (cfa.base == CFA_OTHER || cfa.offset <= 0 || !fits(cfa.offset) ||
	    fp.place == SAVED_ELSEWHERE || fp.place == SAVED_AT_RBP)
		return unsupported;
	return (struct unwind_rule){
		.kind = cfa.base == CFA_SP ? UNWIND_SP : UNWIND_FP,
		.cfa_offset = (int32_t)cfa.offset,
		.ra_offset = ra.offset,
		.fp_offset = fp.offset,
	};
}

static struct unwind_rule rule_from(const struct module *module, Dwarf_Frame *state)
{
	bool is_x86 = module__file(module)->machine == EM_X86_64, is_signal;
	int ra_number = dwarf_frame_info(state, NULL, NULL, &is_signal);
	struct saved_register ra, fp;
	int32_t offset;

	if (ra_number < 0)
		return unsupported;
	if (is_signal) {
		if (is_x86 && cfa_is_loaded(state, DW_OP_breg7, &offset) &&
		    offset == UCONTEXT_RSP_OFFSET)
			return (struct unwind_rule){ .kind = UNWIND_SIGNAL };
		return unsupported;
	}

	ra = find_saved(state, ra_number);
	if (ra.place == SAVED_UNDEFINED)
		return (struct unwind_rule){ .kind = UNWIND_OUTERMOST };
	if (ra.place != SAVED_AT_CFA)
		return unsupported;

	fp = find_saved(state, frames__fp_register(module));
	if (is_x86 && fp.place == SAVED_AT_RBP && cfa_is_loaded(state, DW_OP_breg6, &offset))
		return (struct unwind_rule){ .kind = UNWIND_REALIGNED,
					     .cfa_offset = offset,
					     .ra_offset = ra.offset };
	return ordinary_rule(frames__cfa(module, state), ra, fp);
}

struct unwind_rule cfi__rule_at(struct module *module, uint64_t return_address)
{
	/* A call that never returns may be the last instruction of its function. */
	uint64_t address = return_address - 1;
	struct unwind_rule rule = unsupported;
	Dwarf_Frame *state;

	if (!module__has_code(module, address, 1))
		return (struct unwind_rule){ .kind = UNWIND_NOT_CODE };
	state = frames__state_at(module, address);
	if (state)
		rule = rule_from(module, state);
	else if (module__file(module)->machine == EM_AARCH64)
		rule.kind = UNWIND_FRAME_RECORD;
	free(state);
	return rule;
}
