/* Instructions have one width, so a few bit masks find every branch, and all of a prologue. */
#include "target/decoder.h"

#include <errno.h>
#include <string.h>

#include "util/mem.h"

#define ACCESS_LOADS 0x00c00000
#define WIDTH 4
#define REGISTER_COUNT 32
#define FP 29
#define SP 31

static const struct pattern {
	uint32_t mask, value;
	enum instruction_kind kind;
	uint8_t offset_shift, offset_bits; /* where a direct branch keeps its distance */
} patterns[] = {
	{ 0xfc000000, 0x14000000, INSN_JUMP, 0, 26 },		  /* b */
	{ 0xfc000000, 0x94000000, INSN_CALL, 0, 26 },		  /* bl */
	{ 0xff000000, 0x54000000, INSN_CONDITIONAL_JUMP, 5, 19 }, /* b.cond, bc.cond */
	{ 0x7e000000, 0x34000000, INSN_CONDITIONAL_JUMP, 5, 19 }, /* cbz, cbnz */
	{ 0x7e000000, 0x36000000, INSN_CONDITIONAL_JUMP, 5, 14 }, /* tbz, tbnz */
	{ 0xffffffff, 0xd65f03c0, INSN_RETURN, 0, 0 },		  /* ret */
	{ 0xfffffbff, 0xd65f0bff, INSN_REFUSED_RETURN, 0, 0 },	  /* retaa, retab */
	{ 0xfffffc1f, 0xd65f0000, INSN_INDIRECT_JUMP, 0, 0 },	  /* ret by another register */
	{ 0xfefff000, 0xd61f0000, INSN_INDIRECT_JUMP, 0, 0 },	  /* br, braa, brab */
	{ 0xfefff000, 0xd63f0000, INSN_CALL, 0, 0 },		  /* blr, blraa, blrab */
	{ 0xffe0001f, 0xd4200000, INSN_TRAP, 0, 0 },		  /* brk */
	{ 0xffff0000, 0x00000000, INSN_TRAP, 0, 0 },		  /* udf */
	{ 0xffffffff, 0xd503201f, INSN_NOP, 0, 0 },
};

static uint64_t signed_field(uint32_t word, unsigned int shift, unsigned int bits)
{
	uint64_t sign = UINT64_C(1) << (bits - 1);

	return (((word >> shift) & (2 * sign - 1)) ^ sign) - sign;
}

static struct instruction describe_flow(uint32_t word, uint64_t address)
{
	struct instruction out = { .address = address, .size = WIDTH };

	for (const struct pattern *p = patterns; p < patterns + ARRAY_SIZE(patterns); p++) {
		if ((word & p->mask) != p->value)
			continue;
		out.kind = p->kind;
		if (p->offset_bits)
			out.target = address +
				     signed_field(word, p->offset_shift, p->offset_bits) * WIDTH;
		if (p->kind == INSN_INDIRECT_JUMP)
			out.jumps_through = 1U << ((word >> 5) & 31);
		break;
	}
	return out;
}

/* For a word that matched no pattern: is it in an unallocated group, or a branch unknown here? */
static bool is_undecodable(uint32_t word)
{
	unsigned int group = (word >> 25) & 15;

	if ((group & 14) == 10)
		return (word & 0xfe000000) != 0xd4000000; /* system calls, hints and barriers */
	return group == 1 || group == 3 || (group == 0 && !(word >> 31));
}

/* @pages holds what the latest adr or adrp, and the additions after it, put in each register. */
static void describe_effect(uint32_t word, uint64_t *pages, struct instruction *out)
{
	unsigned int to = word & 31, from = (word >> 5) & 31;
	uint64_t distance = signed_field(word, 5, 19) * 4;

	out->writes = 1U << to;
	if ((word & 0x3a400000) == 0x28400000) /* ldp */
		out->writes |= 1U << ((word >> 10) & 31);

	if ((word & 0xffffffbf) == 0xd503233f || (word & 0xffffff3f) == 0xd503241f) {
		out->skippable = true;			/* paciasp, pacibsp, bti */
	} else if ((word & 0xffe003e0) == 0xa9a003e0) { /* stp that lowers sp */
		out->skippable = true;
		out->sp_drop = (uint32_t) - (signed_field(word, 15, 7) * 8);
	} else if ((word & 0xffc003ff) == 0xd10003ff) { /* sub sp, sp, #n */
		out->skippable = true;
		out->sp_drop = (word >> 10) & 0xfff;
	} else if ((word & 0x9f000000) == 0x90000000) { /* adrp */
		pages[to] =
			(out->address & ~UINT64_C(0xfff)) + ((distance + ((word >> 29) & 3)) << 12);
	} else if ((word & 0x9f000000) == 0x10000000) { /* adr */
		pages[to] = out->constant = out->address + distance + ((word >> 29) & 3);
	} else if ((word & 0x3b000000) == 0x18000000) { /* ldr of a literal */
		out->data = out->address + distance;
	} else if ((word & 0xff800000) == 0x91000000) { /* add of an immediate */
		out->releases_stack = to == SP;
		if (pages[from])
			pages[to] = out->constant = pages[from] + ((word >> 10) & 0xfff);
	} else if ((word & 0x7fc0001f) == 0x7100001f) { /* cmp with an immediate */
		out->limit = (word >> 10) & 0xfff;
	} else if ((word & 0xff000000) == 0x8b000000) { /* add of a register */
		out->adds_registers = true;
		out->releases_stack = to == SP;
	} else if ((word & 0x3bc00000) == 0x28c00000 || (word & 0x3b600c00) == 0x38400400) {
		out->releases_stack = from == SP; /* ldp or ldr, post-indexed */
	}
}

/* What arch/arm64/kernel/probes simulates in every kernel from 5.10 on: direct branches, adr and
 * adrp. It gets bc.cond wrong or refuses it, and older ones fault on the load of a literal.
 */
static bool is_emulated(uint32_t word, const struct instruction *insn)
{
	return (insn->target && (word & 0xff000010) != 0x54000010) ||
	       (word & 0x1f000000) == 0x10000000;
}

/* cmp, cmn and tst, with an immediate or a register; and ccmp and ccmn. */
static bool sets_only_flags(uint32_t word)
{
	return (word & 0x3f80001f) == 0x3100001f || (word & 0x3f00001f) == 0x2b00001f ||
	       (word & 0x7f80001f) == 0x7200001f || (word & 0x7f00001f) == 0x6a00001f ||
	       (word & 0x3fe00410) == 0x3a400000;
}

/* A load or store of one general register that leaves its base alone. */
static bool is_plain_access(uint32_t word)
{
	return (word & 0x3f000000) == 0x39000000 || (word & 0x3f200c00) == 0x38200800;
}

static struct prologue_step describe_prologue(uint32_t word)
{
	const unsigned int to = word & 31, group = (word >> 25) & 15;
	const bool is_record = (word & 0x7c1f) == 0x781d;
	const int32_t immediate = (int32_t)(word >> 10) & 0xfff;

	if ((word & 0xffe003e0) == 0xa9a003e0) /* stp that lowers sp */
		return (struct prologue_step){ true, .saves_frame_record = is_record };
	if ((word & 0xffc003e0) == 0xa90003e0) /* stp to the stack */
		return (struct prologue_step){ true,
					       .offset = (int32_t)(signed_field(word, 15, 7) * 8),
					       .stored_bytes = 16,
					       .saves_frame_record = is_record };
	if ((word & 0xbfc003e0) == 0xb90003e0) /* str to the stack, of 4 or 8 bytes */
		return (struct prologue_step){ true, .offset = immediate << (word >> 30),
					       .stored_bytes = 1U << (word >> 30) };
	if ((word & 0xffc003ff) == 0x910003fd) /* add x29, sp, #n */
		return (struct prologue_step){ true, .offset = immediate, .sets_fp = true };
	if (sets_only_flags(word))
		return (struct prologue_step){ .is_known = true };
	if (is_plain_access(word) && !(word & ACCESS_LOADS))
		return (struct prologue_step){ true, .stores_anywhere = true };
	if ((word & 0xffe0ffe0) == 0xaa0003e0) /* mov of a whole register */
		return (struct prologue_step){ to < FP, .sets = 1U << to,
					       .copies = 1U << ((word >> 16) & 31) };
	/* Arithmetic, and loads. */
	return (struct prologue_step){ to < FP && ((group & 14) == 8 || (group & 7) == 5 ||
						   is_plain_access(word)),
				       .sets = 1U << to };
}

static int decode(const uint8_t *code, size_t size, uint64_t address, struct listing *listing)
{
	uint64_t pages[REGISTER_COUNT] = { 0 };

	if (size % WIDTH || address % WIDTH)
		return -EILSEQ;
	listing->instructions = xcalloc(size / WIDTH, sizeof(*listing->instructions));
	for (size_t offset = 0; offset < size; offset += WIDTH) {
		struct instruction out;
		uint32_t word;

		memcpy(&word, code + offset, WIDTH);
		out = describe_flow(word, address + offset);
		if (out.kind == INSN_PLAIN) {
			if (is_undecodable(word))
				return -EILSEQ;
			describe_effect(word, pages, &out);
			out.prologue = describe_prologue(word);
		}
		out.emulated = is_emulated(word, &out);
		listing->instructions[listing->count++] = out;
	}
	return 0;
}

static size_t match_call(const uint8_t *code, size_t size, uint64_t address, uint64_t *target)
{
	struct instruction out;
	uint32_t word;

	if (size < WIDTH)
		return 0;
	memcpy(&word, code, WIDTH);
	out = describe_flow(word, address);
	if (out.kind != INSN_CALL)
		return 0;
	*target = out.target;
	return WIDTH;
}

const struct decoder decoder_aarch64 = {
	.frameless_cfa = 0,
	.lax_epilogues = true,
	.emulates_returns = true,
	.veneer_size = 2 * WIDTH,
	.decode = decode,
	.match_call = match_call,
	.alignment = WIDTH,
	.source_registers = { 0, 1U << 0, 1U << 1, 1U << 2, 1U << 3, 1U << 4, 1U << 5, 1U << 8,
			      1U << 6 },
};
