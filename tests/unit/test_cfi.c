#include "fixtures/resize.h"

#include <dwarf.h>

#include "stacks/cfi.h"

struct expected {
	const char *label;
	struct unwind_rule rule;
};

static void check_rule(struct fixture fixture, const struct expected *expected, uint64_t offset)
{
	struct unwind_rule rule =
		cfi__rule_at(fixture.module, fixture__address(fixture, expected->label) + offset);

	if (memcmp(&rule, &expected->rule, sizeof(rule)) != 0)
		fail_msg("%s in %s: kind %u, cfa %d, ra %d, fp %d", expected->label,
			 module__path(fixture.module), rule.kind, rule.cfa_offset, rule.ra_offset,
			 rule.fp_offset);
}

static void check_rules(const char *cpu, const struct expected *rules, size_t count)
{
	static const char *const variants[] = { "", "-nohdr", "-debugframe" };

	for (size_t i = 0; i < ARRAY_SIZE(variants); i++) {
		char *name = xasprintf("code-%s%s.so", cpu, variants[i]);
		struct fixture fixture = fixture__open(name);

		for (size_t j = 0; j < count; j++)
			check_rule(fixture, &rules[j], 0);
		assert_int_equal(cfi__rule_at(fixture.module, 0).kind, UNWIND_NOT_CODE);
		assert_int_equal(cfi__rule_at(fixture.module, 16).kind, UNWIND_NOT_CODE);
		fixture__close(fixture);
		free(name);
	}
}

static void derives_x86_64_rules(void **state)
{
	static const struct expected rules[] = {
		{ "after_call", { UNWIND_SP, 16, -8, 0 } },
		{ "in_sp_frame", { UNWIND_SP, 16, -8, -16 } },
		{ "in_fp_frame", { UNWIND_FP, 16, -8, -16 } },
		{ "in_r10_frame", { .kind = UNWIND_UNSUPPORTED } },
		{ "in_realigned_frame", { UNWIND_REALIGNED, -8, -8, 0 } },
		{ "in_outermost_frame", { .kind = UNWIND_OUTERMOST } },
		{ "in_no_cfi", { .kind = UNWIND_UNSUPPORTED } },
	};

	(void)state;
	check_rules("x86_64", rules, ARRAY_SIZE(rules));
}

static void derives_aarch64_rules(void **state)
{
	static const struct expected rules[] = {
		/* These two come after DW_CFA_AARCH64_negate_ra_state. */
		{ "after_call", { UNWIND_SP, 32, -24, -32 } },
		{ "after_epilogue", { UNWIND_SP, 32, -24, -32 } },
		{ "in_fp_frame", { UNWIND_FP, 32, -24, -32 } },
		{ "in_lr_frame", { UNWIND_SP, 16, -16, 0 } },
		{ "in_leaf", { .kind = UNWIND_UNSUPPORTED } },
		{ "in_outermost_frame", { .kind = UNWIND_OUTERMOST } },
		{ "in_no_cfi", { .kind = UNWIND_FRAME_RECORD } },
	};

	(void)state;
	check_rules("aarch64", rules, ARRAY_SIZE(rules));
}

static void understands_glibc(void **state)
{
	static const char *const programs[] = { "program-static", "program-static-pie" };
	static const struct expected start = { "_start", { .kind = UNWIND_OUTERMOST } };
	static const struct expected restorer = { "__restore_rt", { .kind = UNWIND_SIGNAL } };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(programs); i++) {
		struct fixture fixture = fixture__open(programs[i]);

		check_rule(fixture, &start, 16);
		if (module__file(fixture.module)->machine == EM_X86_64)
			check_rule(fixture, &restorer, 0);
		fixture__close(fixture);
	}
}

static void refuses_costly_programs(void **state)
{
	/* The first escape in `realigned`, and DW_CFA_undefined for register 2^26 in its place. */
	static const uint8_t harmless[] = { 0x10, 0x6, 0x2, 0x76, 0 };
	static const uint8_t costly[] = { 0x07, 0x80, 0x80, 0x80, 0x20 };
	static const struct expected refused = { "after_call", { .kind = UNWIND_UNSUPPORTED } };
	struct fixture fixture = { .set = fixture_set("x86_64") };
	size_t size;
	uint8_t *bytes = fixture_bytes("code-x86_64.so", &size);
	uint8_t *program = memmem(bytes, size, harmless, sizeof(harmless));

	(void)state;
	assert_non_null(program);
	memcpy(program, costly, sizeof(costly));
	assert_int_equal(module_set__open(fixture.set, memory_file(bytes, size), "costly", -1,
					  &fixture.module),
			 0);
	check_rule(fixture, &refused, 0);
	fixture__close(fixture);
	free(bytes);
}

/* Gives no_cfi an FDE of @size bytes of instructions, which save and restore @states times. */
static enum unwind_kind kind_with_program(size_t size, size_t states)
{
	static const char name[] = "code-x86_64-debugframe.so";
	struct fixture fixture = fixture__open(name);
	uint64_t address = fixture__address(fixture, "in_no_cfi");
	const struct {
		uint32_t length, cie;
		uint64_t start, size;
	} fde = { sizeof(fde) - sizeof(fde.length) + size, 0, address - 1, 1 };
	struct resized resized = resized__new(name, ".debug_frame", sizeof(fde) + size, DW_CFA_nop);
	uint8_t *program = mempcpy(resized.added, &fde, sizeof(fde));
	enum unwind_kind kind;

	while (states--) {
		*program++ = DW_CFA_remember_state;
		*program++ = DW_CFA_restore_state;
	}
	fixture__close(fixture);
	fixture = resized__open(resized, name);
	kind = cfi__rule_at(fixture.module, address).kind;
	fixture__close(fixture);
	return kind;
}

static void refuses_slow_programs(void **state)
{
	(void)state;
	assert_int_equal(kind_with_program(MIB / 4, 4096), UNWIND_SP);
	assert_int_equal(kind_with_program(MIB / 4, 4097), UNWIND_UNSUPPORTED);
	assert_int_equal(kind_with_program(MIB / 4 + 1, 0), UNWIND_UNSUPPORTED);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(derives_x86_64_rules),	 cmocka_unit_test(derives_aarch64_rules),
		cmocka_unit_test(understands_glibc),	 cmocka_unit_test(refuses_costly_programs),
		cmocka_unit_test(refuses_slow_programs),
	};

	return cmocka_run_group_tests(tests, find_fixtures, NULL);
}
