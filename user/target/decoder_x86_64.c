#include "target/decoder.h"

#include <capstone/capstone.h>
#include <errno.h>
#include <string.h>

#include "util/mem.h"

#define MAX_SP_DROP (1 << 20)
#define CANARY_OFFSET 0x28 /* in the thread control block */
#define RAX (1U << 0)
#define RSP (1U << 4)
#define RBP (1U << 5)
#define RDI (1U << 7)

/* In the order of their numbers in machine code. */
static const struct {
	x86_reg full, half, low_byte;
	bool disposable; /* neither an argument nor needed to unwind */
} registers[] = {
	{ X86_REG_RAX, X86_REG_EAX, X86_REG_AL, true },
	{ X86_REG_RCX, X86_REG_ECX, X86_REG_CL, false },
	{ X86_REG_RDX, X86_REG_EDX, X86_REG_DL, false },
	{ X86_REG_RBX, X86_REG_EBX, X86_REG_BL, true },
	{ X86_REG_RSP, X86_REG_ESP, X86_REG_SPL, false },
	{ X86_REG_RBP, X86_REG_EBP, X86_REG_BPL, false },
	{ X86_REG_RSI, X86_REG_ESI, X86_REG_SIL, false },
	{ X86_REG_RDI, X86_REG_EDI, X86_REG_DIL, false },
	{ X86_REG_R8, X86_REG_R8D, X86_REG_R8B, false },
	{ X86_REG_R9, X86_REG_R9D, X86_REG_R9B, false },
	{ X86_REG_R10, X86_REG_R10D, X86_REG_R10B, true },
	{ X86_REG_R11, X86_REG_R11D, X86_REG_R11B, true },
	{ X86_REG_R12, X86_REG_R12D, X86_REG_R12B, true },
	{ X86_REG_R13, X86_REG_R13D, X86_REG_R13B, true },
	{ X86_REG_R14, X86_REG_R14D, X86_REG_R14B, true },
	{ X86_REG_R15, X86_REG_R15D, X86_REG_R15B, true },
};

/* The operand's row in `registers`, or -1. */
static int register_index(const cs_x86_op *operand)
{
	for (size_t i = 0; operand->type == X86_OP_REG && i < ARRAY_SIZE(registers); i++)
		if (operand->reg == registers[i].full || operand->reg == registers[i].half)
			return i;
	return -1;
}

static uint32_t register_mask(const cs_x86_op *operand)
{
	int index = register_index(operand);

	return index < 0 ? 0 : 1U << index;
}

/* Also of a register of which it is only the lowest byte. */
static uint32_t touched_mask(const cs_x86_op *operand)
{
	for (size_t i = 0; operand->type == X86_OP_REG && i < ARRAY_SIZE(registers); i++)
		if (operand->reg == registers[i].low_byte)
			return 1U << i;
	return register_mask(operand);
}

static bool in_group(const cs_insn *insn, uint8_t group)
{
	return memchr(insn->detail->groups, group, insn->detail->groups_count) != NULL;
}

/* What arch/x86/kernel/uprobes.c emulates in every kernel from 5.10 on, prefixed forms aside. */
static bool is_emulated(const uint8_t *bytes)
{
	if (bytes[0] == 0x41)
		return (bytes[1] & 0xf8) == 0x50; /* push %r8 to %r15 */
	if (bytes[0] == 0x0f)
		return (bytes[1] & 0xf0) == 0x80; /* near jcc */
	return (bytes[0] & 0xf8) == 0x50 || (bytes[0] & 0xf0) == 0x70 || bytes[0] == 0x90 ||
	       bytes[0] == 0xe8 || bytes[0] == 0xe9 || bytes[0] == 0xeb;
}

/* `rep` and `bnd` are the prefixes that compilers put on a return; Linux refuses several others. */
static bool is_plain_return(const uint8_t *bytes)
{
	uint8_t opcode = bytes[bytes[0] == 0xf2 || bytes[0] == 0xf3];

	return opcode == 0xc3 || opcode == 0xc2;
}

static void describe_jump(const cs_insn *insn, struct instruction *out)
{
	const cs_x86_op *operand = &insn->detail->x86.operands[0];

	if (operand->type == X86_OP_IMM) {
		out->kind = insn->id == X86_INS_JMP ? INSN_JUMP : INSN_CONDITIONAL_JUMP;
		out->target = operand->imm;
		return;
	}
	out->kind = INSN_INDIRECT_JUMP;
	out->jumps_through = register_mask(operand);
	if (operand->type == X86_OP_MEM && operand->mem.base == X86_REG_INVALID &&
	    operand->mem.scale == 8) {
		out->jumps_by_table = true;
		out->data = operand->mem.disp;
	}
}

static void describe_flow(const cs_insn *insn, struct instruction *out)
{
	const cs_x86_op *operand = &insn->detail->x86.operands[0];

	if (in_group(insn, CS_GRP_RET) || in_group(insn, CS_GRP_IRET)) {
		out->kind = is_plain_return(insn->bytes) ? INSN_RETURN : INSN_REFUSED_RETURN;
	} else if (in_group(insn, CS_GRP_CALL)) {
		out->kind = INSN_CALL;
		out->target = operand->type == X86_OP_IMM ? operand->imm : 0;
	} else if (in_group(insn, CS_GRP_JUMP) || in_group(insn, CS_GRP_BRANCH_RELATIVE)) {
		describe_jump(insn, out);
	} else if (insn->id == X86_INS_UD2 || insn->id == X86_INS_HLT || insn->id == X86_INS_INT3) {
		out->kind = INSN_TRAP;
	} else if (insn->id == X86_INS_NOP) {
		out->kind = INSN_NOP;
	}
}

static void describe_effect(const cs_insn *insn, struct instruction *out)
{
	const cs_x86_op *to = &insn->detail->x86.operands[0], *from = to + 1;
	bool to_sp = to->type == X86_OP_REG && to->reg == X86_REG_RSP;
	int index = register_index(to);

	out->writes = register_mask(to);
	switch (insn->id) {
	case X86_INS_NOP:
		/* Which long nops the kernel optimizes depends on its version. */
		out->rewritten = insn->size == 5 || insn->size == 10;
		out->skippable = true;
		break;
	case X86_INS_ENDBR64:
	case X86_INS_TEST:
	case X86_INS_CMP:
		out->writes = 0;
		out->skippable = true;
		break;
	case X86_INS_MOV:
	case X86_INS_MOVABS:
	case X86_INS_MOVSX:
	case X86_INS_MOVSXD:
	case X86_INS_MOVZX:
	case X86_INS_LEA:
		out->skippable = index >= 0 && registers[index].disposable;
		out->constant_is_absolute = from->type == X86_OP_IMM && index >= 0;
		if (out->constant_is_absolute)
			out->constant = from->imm;
		else if (insn->id == X86_INS_LEA)
			out->constant = out->data;
		break;
	case X86_INS_SUB:
		out->skippable = to_sp && from->type == X86_OP_IMM && from->imm >= 0 &&
				 from->imm <= MAX_SP_DROP;
		out->sp_drop = out->skippable ? from->imm : 0;
		break;
	case X86_INS_ADD:
		out->adds_registers = index >= 0 && from->type == X86_OP_REG;
		out->releases_stack = to_sp && from->type == X86_OP_IMM && from->imm > 0;
		break;
	case X86_INS_PUSH:
		out->skippable = is_emulated(insn->bytes);
		out->sp_drop = out->skippable ? 8 : 0;
		break;
	case X86_INS_POP:
	case X86_INS_LEAVE:
		out->releases_stack = true;
		break;
	default:
		break;
	}
}

static bool is_sp_or_fp(x86_reg reg)
{
	return reg == X86_REG_RSP || reg == X86_REG_RBP;
}

static struct epilogue_step sp_step(x86_reg base, int64_t addend)
{
	return (struct epilogue_step){ is_sp_or_fp(base) && addend == (int32_t)addend,
				       .sp_from_fp = base == X86_REG_RBP,
				       .sp_addend = (int32_t)addend };
}

static struct epilogue_step describe_sp_change(const cs_insn *insn)
{
	const cs_x86_op *from = &insn->detail->x86.operands[1];

	if (insn->id == X86_INS_MOV && from->type == X86_OP_REG)
		return sp_step(from->reg, 0);
	if (insn->id == X86_INS_LEA && from->mem.index == X86_REG_INVALID)
		return sp_step(from->mem.base, from->mem.disp);
	if (insn->id == X86_INS_ADD && from->type == X86_OP_IMM)
		return sp_step(X86_REG_RSP, from->imm);
	return (struct epilogue_step){ 0 };
}

/* Whether it changes nothing but its first operand and the flags. */
static bool writes_only_first_operand(const cs_insn *insn)
{
	static const x86_insn simple[] = {
		X86_INS_MOV,	X86_INS_MOVABS, X86_INS_MOVSX, X86_INS_MOVSXD, X86_INS_MOVZX,
		X86_INS_MOVUPS, X86_INS_MOVAPS, X86_INS_LEA,   X86_INS_ADD,    X86_INS_SUB,
		X86_INS_AND,	X86_INS_OR,	X86_INS_XOR,   X86_INS_SHL,    X86_INS_SHR,
		X86_INS_SAR,	X86_INS_INC,	X86_INS_DEC,   X86_INS_NEG,    X86_INS_NOT,
		X86_INS_SBB,	X86_INS_ADC,
	};

	for (size_t i = 0; i < ARRAY_SIZE(simple); i++)
		if (insn->id == simple[i])
			return true;
	return in_group(insn, X86_GRP_CMOV) ?
		       !in_group(insn, X86_GRP_FPU) :
		       !strncmp(insn->mnemonic, "set", 3) && insn->detail->x86.op_count == 1;
}

/* Whether it changes nothing but the flags or a vector register. */
static bool spares_general_registers(const cs_insn *insn)
{
	static const x86_insn vector[] = { X86_INS_MOVQ,   X86_INS_MOVD,   X86_INS_MOVDQA,
					   X86_INS_MOVDQU, X86_INS_MOVAPS, X86_INS_MOVUPS,
					   X86_INS_PXOR,   X86_INS_XORPS,  X86_INS_PUNPCKLQDQ };
	const cs_x86_op *to = &insn->detail->x86.operands[0];

	for (size_t i = 0; i < ARRAY_SIZE(vector); i++)
		if (insn->id == vector[i])
			return to->type == X86_OP_REG && to->reg >= X86_REG_XMM0 &&
			       to->reg <= X86_REG_XMM15;
	return insn->id == X86_INS_CMP || insn->id == X86_INS_TEST;
}

static struct prologue_step describe_prologue(const cs_insn *insn)
{
	const cs_x86_op *to = &insn->detail->x86.operands[0];
	const uint32_t sets = touched_mask(to);
	const bool is_copy = insn->id == X86_INS_MOV && to->size == 8;

	if (!writes_only_first_operand(insn) || !(sets || to->type == X86_OP_MEM))
		return (struct prologue_step){ .is_known = spares_general_registers(insn) };
	if (sets)
		return (struct prologue_step){ !(sets & (RSP | RBP)), .sets = sets,
					       .copies = is_copy ? register_mask(to + 1) : 0 };
	if (to->mem.base != X86_REG_RSP || to->mem.index != X86_REG_INVALID ||
	    to->mem.segment != X86_REG_INVALID)
		return (struct prologue_step){ true, .stores_anywhere = true };
	return (struct prologue_step){ true, .offset = (int32_t)to->mem.disp,
				       .stored_bytes = to->size };
}

/* The stack pointer is in no formula, since it moves. */
static bool from_register(x86_reg reg, unsigned int shift, int64_t addend, struct formula *formula)
{
	const uint32_t mask = register_mask(&(cs_x86_op){ X86_OP_REG, .reg = reg }) & ~RSP;

	*formula = (struct formula){ (int32_t)addend,
				     mask ? (uint8_t)__builtin_ctz(mask) : NO_REGISTER,
				     .shift = (uint8_t)shift };
	return (mask || reg == X86_REG_INVALID) && addend == formula->addend;
}

static bool from_operand(const cs_x86_op *operand, struct formula *formula)
{
	if (operand->type == X86_OP_IMM)
		return from_register(X86_REG_INVALID, 0,
				     operand->size == 4 ? (int32_t)operand->imm : operand->imm,
				     formula);
	return operand->type == X86_OP_REG && from_register(operand->reg, 0, 0, formula);
}

static bool from_address(const cs_insn *insn, const x86_op_mem *memory, struct formula *formula)
{
	if (memory->segment != X86_REG_INVALID || insn->detail->x86.addr_size != 8)
		return false;
	if (memory->index == X86_REG_INVALID)
		return from_register(memory->base, 0, memory->disp, formula);
	return memory->base == X86_REG_INVALID &&
	       from_register(memory->index, __builtin_ctz(memory->scale), memory->disp, formula);
}

/* Of the register that is its first operand, whole or the lower half. */
static bool find_new_value(const cs_insn *insn, struct formula *value)
{
	const cs_x86_op *to = &insn->detail->x86.operands[0], *from = to + 1;
	const bool has_number = insn->detail->x86.op_count == 2 && from->type == X86_OP_IMM;
	const int64_t number = has_number ? (int32_t)from->imm : 0;

	switch (insn->id) {
	case X86_INS_MOV:
		return from_operand(from, value);
	case X86_INS_LEA:
		return from_address(insn, &from->mem, value);
	case X86_INS_XOR:
		return register_mask(from) == register_mask(to) &&
		       from_register(X86_REG_INVALID, 0, 0, value);
	case X86_INS_OR:
		return number == -1 && from_register(X86_REG_INVALID, 0, -1, value);
	case X86_INS_ADD:
		return has_number && from_register(to->reg, 0, number, value);
	case X86_INS_SUB:
		return has_number && from_register(to->reg, 0, -number, value);
	case X86_INS_SHL:
		return has_number && from_register(to->reg, number & (to->size * 8 - 1), 0, value);
	default:
		return false;
	}
}

static struct epilogue_step describe_store(const cs_insn *insn)
{
	const cs_x86_op *to = &insn->detail->x86.operands[0];
	struct epilogue_step step = { writes_only_first_operand(insn), .stores = STORES_ANYTHING };

	if (to->mem.base == X86_REG_RIP || to->mem.base == X86_REG_RSP ||
	    to->mem.segment == X86_REG_FS)
		step.stores = STORES_OWN_VARIABLE;
	else if (insn->id == X86_INS_MOV && to->size == 8 && from_operand(to + 1, &step.value) &&
		 from_address(insn, &to->mem, &step.address))
		step.stores = STORES_WORD;
	return step;
}

static struct epilogue_step describe_epilogue(const cs_insn *insn)
{
	const cs_x86_op *to = &insn->detail->x86.operands[0];
	struct epilogue_step step = { writes_only_first_operand(insn), .sets = touched_mask(to) };

	if (insn->id == X86_INS_LEAVE && insn->size == 1)
		return (struct epilogue_step){ true, .sp_from_fp = true, .sp_addend = 8,
					       .sets = RBP };
	if (step.sets == RSP && to->reg == X86_REG_RSP)
		return describe_sp_change(insn);
	if (insn->id == X86_INS_NOP || spares_general_registers(insn))
		return (struct epilogue_step){ .is_known = true };
	if (to->type == X86_OP_MEM)
		return describe_store(insn);
	if (!step.sets || step.sets == RSP)
		return (struct epilogue_step){ 0 };
	if (insn->id == X86_INS_POP)
		return (struct epilogue_step){ true, .sp_addend = 8, .sets = step.sets };
	step.has_value = register_mask(to) && find_new_value(insn, &step.value);
	step.value.is_narrow = to->size == 4;
	return step;
}

static struct instruction describe(const cs_insn *insn)
{
	struct instruction out = { .address = insn->address, .size = insn->size };
	const cs_x86 *x86 = &insn->detail->x86;

	for (size_t i = 0; i < x86->op_count; i++) {
		const x86_op_mem *memory = &x86->operands[i].mem;

		if (x86->operands[i].type != X86_OP_MEM)
			continue;
		if (memory->base == X86_REG_RIP)
			out.data = insn->address + insn->size + memory->disp;
		out.reads_canary |= memory->segment == X86_REG_FS && memory->disp == CANARY_OFFSET;
	}
	if (insn->id == X86_INS_CMP && x86->operands[1].type == X86_OP_IMM)
		out.limit = (uint32_t)x86->operands[1].imm;
	out.emulated = is_emulated(insn->bytes);
	out.condition = insn->bytes[insn->bytes[0] == 0x0f] & 0xf;
	out.prologue = describe_prologue(insn);
	out.epilogue = describe_epilogue(insn);
	describe_flow(insn, &out);
	describe_effect(insn, &out);
	return out;
}

static int decode(const uint8_t *code, size_t size, uint64_t address, struct listing *listing)
{
	cs_insn *insn;
	csh handle;

	if (cs_open(CS_ARCH_X86, CS_MODE_64, &handle) != CS_ERR_OK)
		return -ENOTSUP;
	cs_option(handle, CS_OPT_DETAIL, CS_OPT_ON);
	insn = cs_malloc(handle);
	while (insn && size && cs_disasm_iter(handle, &code, &size, &address, insn)) {
		listing->instructions = array_grow(listing->instructions, listing->count,
						   sizeof(*listing->instructions));
		listing->instructions[listing->count++] = describe(insn);
	}
	if (insn)
		cs_free(insn, 1);
	cs_close(&handle);
	return size ? -EILSEQ : 0;
}

/* Prefixes do not matter, since only the end of the call is of interest. */
static size_t match_call(const uint8_t *code, size_t size, uint64_t address, uint64_t *target)
{
	unsigned int mode, base;
	size_t length = 2;
	int32_t distance;

	if (code[0] == 0xe8 && size >= 5) {
		memcpy(&distance, code + 1, sizeof(distance));
		*target = address + 5 + distance;
		return 5;
	}
	if (code[0] != 0xff || size < 2 || (code[1] & 0x38) != 0x10)
		return 0;

	mode = code[1] >> 6;
	base = code[1] & 7;
	if (mode != 3 && base == 4) {
		if (size < 3)
			return 0;
		base = code[length++] & 7;
	}
	if (mode == 1)
		length += 1;
	else if (mode == 2 || (mode == 0 && base == 5))
		length += 4;
	return length <= size ? length : 0;
}

const struct decoder decoder_x86_64 = {
	.frameless_cfa = 8,
	.decode = decode,
	.match_call = match_call,
	.alignment = 1,
	.source_registers = { 0, RDI, 1U << 6, 1U << 2, 1U << 1, 1U << 8, 1U << 9, RDI },
	.result_register = RAX,
	.argument_register = RDI,
	.fp_register = RBP,
	.preserved_registers = 1U << 3 | RBP | 0xfU << 12,
};
