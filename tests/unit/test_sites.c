#include "fixtures/fixture.h"

#include <errno.h>

#include "target/decoder.h"
#include "target/sites.h"

struct expected {
	const char *function;
	size_t returns;	     /* labelled function_1, function_2 and so on */
	const char *problem; /* a word of it */
	uint32_t entry, sp_drop;
	bool tail;
};

static const struct expected x86_64_functions[] = {
	{ "two_returns", .returns = 2, .entry = 4 },
	{ "drops_stack", .returns = 1, .entry = 11, .sp_drop = 24 },
	{ "clobbers_argument", .tail = true },
	{ "loops_to_entry", .returns = 1 },
	{ "long_nop", .returns = 1, .entry = 5 },
	{ "only_jump", .tail = true, .entry = 4 },
	{ "conditional_tail", .returns = 1, .tail = true, .entry = 2 },
	{ "indirect_tail", .tail = true, .entry = 4 },
	{ "frameless_switch", .returns = 1 },
	{ "member_call", .tail = true },
	{ "framed_switch", .returns = 2, .entry = 4 },
	{ "split", .returns = 2 },
	{ "frameless_split", .returns = 2 },
	{ "undecodable", .problem = "decoded" },
	{ "overlapping", .problem = "middle" },
	{ "false_return", .problem = "contradict", .entry = 4 },
	{ "holds_data", .problem = "data" },
	{ "many_returns", .problem = "too many" },
	{ "no_cfi", .problem = "size" },
};

static const struct expected aarch64_functions[] = {
	{ "signs_return", .returns = 1, .entry = 8, .sp_drop = 32 },
	{ "lax_branches", .returns = 1, .tail = true },
	{ "combined_return", .problem = "Linux" },
	{ "lax_epilogue", .returns = 1, .tail = true, .entry = 4, .sp_drop = 32 },
	{ "false_return", .problem = "contradict" },
	{ "only_jump", .tail = true },
	{ "indirect_tail", .tail = true },
	{ "frameless_switch", .returns = 1 },
	{ "split", .returns = 2, .entry = 4, .sp_drop = 32 },
	{ "detours", .returns = 1, .entry = 4, .sp_drop = 32 },
	{ "undecodable", .problem = "decoded" },
	{ "holds_data", .problem = "data" },
};

static void check_function(struct fixture fixture, const struct expected *expected, uint64_t size)
{
	uint64_t start = fixture__address(fixture, expected->function);
	struct function_sites sites;
	const char *problem;

	assert_int_equal(sites__find(fixture.module, start, size, NEEDS_EVERYTHING, &sites), 0);
	problem = sites.problem ? sites.problem : "none";
	if (!strstr(problem, expected->problem ? expected->problem : "none") ||
	    sites.entry - start != expected->entry || sites.entry_sp_drop != expected->sp_drop ||
	    sites.has_tail_jump != expected->tail || sites.return_count != expected->returns)
		fail_msg("%s in %s: entry %d, drop %u, tail %d, %zu returns, problem: %s",
			 expected->function, module__path(fixture.module),
			 (int)(sites.entry - start), sites.entry_sp_drop, sites.has_tail_jump,
			 sites.return_count, problem);
	for (size_t i = 0; i < expected->returns; i++) {
		char label[64];

		snprintf(label, sizeof(label), "%s_%zu", expected->function, i + 1);
		assert_int_equal(sites.returns[i].address, fixture__address(fixture, label));
	}
}

static void check_functions(const char *cpu, const struct expected *functions, size_t count)
{
	static const char *const variants[] = { "", "-nohdr", "-debugframe" };

	for (size_t i = 0; i < ARRAY_SIZE(variants); i++) {
		char *name = xasprintf("code-%s%s.so", cpu, variants[i]);
		struct fixture fixture = fixture__open(name);

		for (const struct expected *f = functions; f < functions + count; f++) {
			check_function(fixture, f, fixture__label(fixture, f->function).size);
			check_function(fixture, f, 0);
		}
		fixture__close(fixture);
		free(name);
	}
}

static void finds_x86_64_sites(void **state)
{
	(void)state;
	check_functions("x86_64", x86_64_functions, ARRAY_SIZE(x86_64_functions));
}

static void finds_aarch64_sites(void **state)
{
	(void)state;
	check_functions("aarch64", aarch64_functions, ARRAY_SIZE(aarch64_functions));
}

/* x86_64's numbers for registers, and for the conditions of branches. */
enum {
	RAX = 0,
	RBX = 3,
	RDI = 7,
	R12 = 12,
	R13 = 13
};
enum {
	EQUAL = 4,
	UNEQUAL = 5,
	ABOVE = 7
};

#define UNLESS(taken) .is_on_branch = true, .condition = taken
#define LOWER_HALF(number) .result = { .source = (number), .is_narrow = true }
#define STAYS .cfa_offset = 0
#define AT_CHECK .cfa_offset = 16, UNLESS(UNEQUAL)
#define CONSTANT(value) .result = { (value), NO_REGISTER, .is_narrow = true }

static void moves_returns_only_where_the_epilogue_is_understood(void **state)
{
	static const struct {
		const char *function;
		struct moved_return moved;
		enum unstored tolerates;
	} cases[] = {
		{ "plain_check", .moved = { AT_CHECK } },
		{ "late_check", .moved = { LOWER_HALF(RBX), .cfa_offset = 56, UNLESS(UNEQUAL) } },
		{ "framed_check",
		  .moved = { .result.source = R13, .cfa_from_fp = true, UNLESS(UNEQUAL) } },
		{ "leaving_check",
		  .moved = { .cfa_offset = 24, .cfa_from_fp = true, UNLESS(UNEQUAL) } },
		{ "stores_after_check", { STAYS }, UNSTORED_NOTHING },
		{ "stores_after_check",
		  { AT_CHECK, .unstored = UNSTORED_KNOWN, .has_store = true,
		    .store_address.source = RDI },
		  UNSTORED_KNOWN },
		{ "stores_computed",
		  { AT_CHECK, CONSTANT(0), .unstored = UNSTORED_KNOWN, .has_store = true,
		    .store_address = { 8, .source = RBX },
		    .store_value = { 4096, R12, .shift = 12 } },
		  UNSTORED_KNOWN },
		{ "stores_own_variable", { AT_CHECK, .unstored = UNSTORED_KNOWN }, UNSTORED_KNOWN },
		{ "stores_loaded", { STAYS }, UNSTORED_KNOWN },
		{ "stores_half", { STAYS }, UNSTORED_KNOWN },
		{ "stores_twice", { STAYS }, UNSTORED_KNOWN },
		{ "stores_twice", { AT_CHECK, .unstored = UNSTORED_ANYTHING }, UNSTORED_ANYTHING },
		{ "other_comparison", .moved = { AT_CHECK } },
		{ "fails_before_more", .moved = { AT_CHECK } },
		{ "other_branch", .moved = { .cfa_offset = 16, UNLESS(EQUAL) } },
		{ "far_branch", .moved = { .cfa_offset = 16, UNLESS(ABOVE) } },
		{ "returns_zero", .moved = { AT_CHECK, CONSTANT(0) } },
		{ "computes_beside", .moved = { AT_CHECK } },
		{ "computes_result",
		  .moved = { AT_CHECK, .result = { 1, RAX, .is_narrow = true } } },
		{ "widens_then_adds", .moved = { STAYS } },
		{ "only_joins", .moved = { .cfa_offset = 16 } },
		{ "unlocks_last", .moved = { LOWER_HALF(RBX), .cfa_offset = 16 } },
		{ "returns_unlock_result", .moved = { STAYS } },
		{ "calls_another_last", .moved = { STAYS } },
		{ "joins_after_call", .moved = { STAYS } },
		{ "loads_result", .moved = { STAYS } },
		{ "mixes_result", .moved = { STAYS } },
		{ "multiplies_beside", .moved = { STAYS } },
		{ "sets_low_byte", .moved = { STAYS } },
		{ "selects_result", .moved = { STAYS } },
		{ "returns_sp", .moved = { STAYS } },
		{ "swaps_fp", .moved = { STAYS } },
		{ "switches_before_branch", .moved = { STAYS } },
		{ "switches_before_check", .moved = { AT_CHECK } },
		{ "calls_after_check", .moved = { STAYS } },
		{ "loops_to_entry", .moved = { STAYS } },
		{ "loops_by_detour", .moved = { STAYS } },
		/* The branch has the entry probe too. */
		{ "conditional_tail", .moved = { .cfa_offset = 8, UNLESS(UNEQUAL) } },
	};
	struct fixture fixture = fixture__open("code-x86_64.so");

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const bool is_moved = cases[i].moved.cfa_offset || cases[i].moved.cfa_from_fp;
		const struct site_needs needs = { .tolerates = cases[i].tolerates };
		struct label label = fixture__label(fixture, cases[i].function);
		struct function_sites sites;
		const struct return_site *found = sites.returns;
		char place[64];

		snprintf(place, sizeof(place), is_moved ? "%s_check" : "%s_1", label.name);
		assert_int_equal(
			sites__find(fixture.module, label.address, label.size, needs, &sites), 0);
		assert_int_equal(sites.return_count, 1);
		if (found->address != fixture__address(fixture, place))
			fail_msg("%s: at +%d", label.name, (int)(found->address - label.address));
		assert_int_equal(found->place, is_moved ? RETURN_MOVED : RETURN_IN_PLACE);
		assert_memory_equal(&found->moved, &cases[i].moved, sizeof(found->moved));
	}
	fixture__close(fixture);
}

static void moves_a_return_to_each_jump_that_leads_to_it(void **state)
{
	static const struct {
		const char *label;
		struct moved_return moved;
	} expected[] = {
		{ "rejoins_late", { .cfa_offset = 16 } },
		{ "rejoins_early", { LOWER_HALF(RBX), .cfa_offset = 16 } },
		{ "rejoins_check", { LOWER_HALF(RBX), .cfa_offset = 16, UNLESS(EQUAL) } },
	};
	struct fixture fixture = fixture__open("code-x86_64.so");
	uint64_t start = fixture__address(fixture, "rejoins");
	struct function_sites sites;

	(void)state;
	assert_int_equal(sites__find(fixture.module, start, 0, NEEDS_EVERYTHING, &sites), 0);
	assert_int_equal(sites.return_count, ARRAY_SIZE(expected));
	for (size_t i = 0; i < ARRAY_SIZE(expected); i++) {
		const struct return_site *found = &sites.returns[i];

		assert_int_equal(found->address, fixture__address(fixture, expected[i].label));
		assert_memory_equal(&found->moved, &expected[i].moved, sizeof(found->moved));
	}
	fixture__close(fixture);
}

static struct function_sites find_for(struct fixture fixture, const char *function,
				      struct site_needs needs)
{
	struct function_sites sites;

	assert_int_equal(
		sites__find(fixture.module, fixture__address(fixture, function), 0, needs, &sites),
		0);
	return sites;
}

static void moves_an_entry_only_past_what_its_row_can_spare(void **state)
{
	const struct site_needs first = { .sources = 1U << SOURCE_ARG0 };
	const struct site_needs third = { .sources = 1U << (SOURCE_ARG0 + 2) };
	const struct site_needs memory = { .reads_memory_at_entry = true };
	struct fixture x86 = fixture__open("code-x86_64.so"),
		       arm = fixture__open("code-aarch64.so");
	struct function_sites sites = find_for(arm, "sets_frame", first);

	(void)state;
	assert_int_equal(find_for(x86, "spends_third", first).entry,
			 fixture__address(x86, "spends_third_branch"));
	assert_false(find_for(x86, "spends_third", third).entry_is_emulated);
	assert_false(find_for(x86, "spends_third", memory).entry_is_emulated);

	assert_int_equal(sites.entry, fixture__address(arm, "sets_frame_branch"));
	assert_int_equal(sites.entry_sp_drop, 32);
	assert_true(sites.entry_has_own_frame);
	assert_true(find_for(arm, "sets_frame", memory).entry_is_emulated);
	assert_false(find_for(arm, "sets_frame", third).entry_is_emulated);
	assert_false(find_for(arm, "misplaces_frame", first).entry_is_emulated);
	assert_false(find_for(arm, "spends_link", first).entry_is_emulated);
	fixture__close(x86);
	fixture__close(arm);
}

static void reads_an_overwritten_argument_from_its_copy(void **state)
{
	const struct site_needs third = { 1U << (SOURCE_ARG0 + 2), .takes_copies = true };
	struct fixture x86 = fixture__open("code-x86_64.so"),
		       arm = fixture__open("code-aarch64.so");
	struct function_sites sites = find_for(x86, "spends_third", third);

	(void)state;
	assert_true(sites.entry_is_emulated);
	assert_memory_equal(sites.entry_copies, ((uint8_t[]){ 0, 0, RAX + 1, 0, 0, 0 }),
			    REGISTER_ARGUMENTS);
	assert_false(find_for(x86, "copies_half", third).entry_is_emulated);
	assert_false(find_for(x86, "spends_copy", third).entry_is_emulated);

	sites = find_for(arm, "copies_third", third);
	assert_true(sites.entry_is_emulated);
	assert_int_equal(sites.entry_copies[2], 9 + 1);
	assert_true(find_for(arm, "tests_bits", third).entry_is_emulated);
	assert_true(find_for(arm, "stores_byte", third).entry_is_emulated);
	assert_false(find_for(arm, "loads_over_copy", third).entry_is_emulated);
	assert_false(find_for(arm, "moves_copy", third).entry_is_emulated);
	assert_false(find_for(arm, "copies_half", third).entry_is_emulated);
	fixture__close(x86);
	fixture__close(arm);
}

static void leaves_a_return_in_place_if_only_failures_take_it(void **state)
{
	const struct site_needs by_code = { .success = SUCCESS_IF_ZERO };
	struct fixture fixture = fixture__open("code-x86_64.so");
	struct function_sites sites = find_for(
		fixture, "returns_zero", (struct site_needs){ .success = SUCCESS_IF_NONNULL });

	(void)state;
	assert_int_equal(sites__count(&sites, RETURN_IN_PLACE), 1);
	assert_int_equal(sites__single_stepped(&sites), 0);
	sites = find_for(fixture, "returns_zero", by_code);
	assert_int_equal(sites__count(&sites, RETURN_MOVED), 1);
	assert_true(find_for(fixture, "fails_either_way", by_code).returns->only_fails);
	assert_false(find_for(fixture, "fails_one_way", by_code).returns->only_fails);
	fixture__close(fixture);
}

static void moves_a_return_to_taken_branches_only_if_no_call_pays_more(void **state)
{
	const struct site_needs needs = { 0 };
	struct fixture fixture = fixture__open("code-x86_64.so");
	struct function_sites sites = find_for(fixture, "joined_by_three", needs);

	(void)state;
	assert_int_equal(sites__count(&sites, RETURN_MOVED), 3);
	assert_int_equal(sites__single_stepped(&sites), 0);
	assert_int_equal(sites.returns[0].moved.condition, UNEQUAL);
	sites = find_for(fixture, "joined_by_four", needs);
	assert_int_equal(sites__single_stepped(&sites), 1);
	sites = find_for(fixture, "joined_on_failure", needs);
	assert_int_equal(sites.returns[1].address,
			 fixture__address(fixture, "joined_on_failure_1"));
	sites = find_for(fixture, "joins_after_check", needs);
	assert_int_equal(sites__count(&sites, RETURN_MOVED), 2);
	fixture__close(fixture);
}

static struct function_sites follow(struct fixture fixture, const char *function)
{
	struct label label = fixture__label(fixture, function);
	struct function_sites sites;

	assert_int_equal(
		sites__find(fixture.module, label.address, label.size, NEEDS_EVERYTHING, &sites),
		0);
	assert_true(sites.has_tail_jump);
	sites__follow_tail_jumps(fixture.module, label.address, label.size, NEEDS_EVERYTHING,
				 &sites);
	return sites;
}

static void follows_tail_jumps_within_the_file(void **state)
{
	static const struct {
		const char *file, *function;
		bool still_jumps;
		const char *returns[5];
	} cases[] = {
		{ "code-x86_64.so", "clobbers_argument", false, { "leaf" } },
		{ "code-x86_64.so", "conditional_tail", false, { "conditional_tail_1", "leaf" } },
		{ "code-x86_64.so",
		  "jumps_twice",
		  false,
		  { "conditional_tail_return", "two_returns_1", "two_returns_2", "leaf" } },
		{ "code-x86_64.so", "ping", false, { "ping_1", "pong_1" } },
		{ "code-x86_64.so", "jumps_by_plt", false, { "jumps_by_plt_1", "exported" } },
		{ "code-x86_64.so", "jumps_by_got", false, { "exported" } },
		{ "code-aarch64.so", "jumps_by_plt", false, { "exported" } },
		{ "code-x86_64.so", "dispatches", false, { "dispatches_1", "leaf", "exported" } },
		{ "code-aarch64.so",
		  "dispatches",
		  false,
		  { "dispatches_1", "in_leaf", "exported" } },
		{ "code-x86_64.so", "jumps_by_variable", true, { NULL } },
		{ "code-x86_64.so", "only_jump", true, { NULL } },
		{ "code-x86_64.so", "indirect_tail", true, { NULL } },
		{ "code-x86_64.so", "jumps_to_indirect", true, { NULL } },
		{ "code-x86_64.so", "jumps_to_undecodable", true, { "jumps_to_undecodable_1" } },
		{ "code-aarch64.so", "lax_epilogue", false, { "lax_epilogue_1", "in_leaf" } },
		{ "code-aarch64.so", "only_jump", true, { NULL } },
		{ "code-aarch64.so", "indirect_tail", true, { NULL } },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct fixture fixture = fixture__open(cases[i].file);
		struct function_sites sites = follow(fixture, cases[i].function);
		size_t count = 0;

		if (sites.has_tail_jump != cases[i].still_jumps)
			fail_msg("%s in %s: tail %d", cases[i].function, cases[i].file,
				 sites.has_tail_jump);
		for (; cases[i].returns[count]; count++)
			assert_int_equal(sites.returns[count].address,
					 fixture__address(fixture, cases[i].returns[count]));
		assert_int_equal(sites.return_count, count);
		fixture__close(fixture);
	}
}

static void probes_the_jumps_that_it_does_not_follow(void **state)
{
	static const struct {
		const char *file, *function, *jump;
		enum return_place place;
		struct moved_return moved;
	} cases[] = {
		{ "code-x86_64.so",
		  "clears",
		  "clears_jump",
		  RETURN_MOVED,
		  { .result.source = RDI, .cfa_offset = 8 } },
		{ "code-x86_64.so", "fails_abroad", "fails_abroad_jump",
		  .place = RETURN_OUT_OF_SIGHT },
		{ "code-aarch64.so", "clears", "clears_jump", .place = RETURN_IN_PLACE },
		{ "code-aarch64.so", "fails_abroad", "fails_abroad_jump",
		  .place = RETURN_OUT_OF_SIGHT },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct fixture fixture = fixture__open(cases[i].file);
		struct function_sites sites = follow(fixture, cases[i].function);
		const struct return_site *found = &sites.returns[1];

		assert_false(sites.has_tail_jump);
		assert_int_equal(sites.return_count, 2);
		assert_int_equal(found->address, fixture__address(fixture, cases[i].jump));
		assert_int_equal(found->place, cases[i].place);
		assert_memory_equal(&found->moved, &cases[i].moved, sizeof(found->moved));
		fixture__close(fixture);
	}
}

static void follows_tail_jumps_only_while_the_returns_fit(void **state)
{
	struct fixture fixture = fixture__open("code-x86_64.so");
	struct function_sites fits = follow(fixture, "jumps_to_most");
	struct function_sites too_many = follow(fixture, "jumps_to_too_many");

	(void)state;
	assert_false(fits.has_tail_jump);
	assert_int_equal(fits.return_count, MAX_RETURN_SITES);
	assert_true(too_many.has_tail_jump);
	assert_int_equal(too_many.return_count, 1);
	fixture__close(fixture);
}

static void fails_only_outside_code(void **state)
{
	struct fixture fixture = fixture__open("code-x86_64.so");
	uint64_t leaf = fixture__address(fixture, "leaf");
	struct function_sites sites;

	(void)state;
	assert_int_equal(sites__find(fixture.module, 16, 1, NEEDS_EVERYTHING, &sites), -EFAULT);
	assert_int_equal(sites__find(fixture.module, leaf, UINT64_MAX, NEEDS_EVERYTHING, &sites),
			 0);
	assert_string_equal(sites.problem, "it is too large to decode");
	assert_int_equal(sites.entry, leaf);
	fixture__close(fixture);
}

static void finds_ifunc_targets(void **state)
{
	struct fixture x86 = fixture__open("code-x86_64.so");
	struct fixture arm = fixture__open("code-aarch64.so");
	uint64_t targets[MAX_IFUNC_TARGETS];

	(void)state;
	assert_int_equal(
		sites__ifunc_targets(x86.module, fixture__address(x86, "resolver"), 0, targets), 2);
	assert_int_equal(targets[0], fixture__address(x86, "leaf"));
	assert_int_equal(targets[1], fixture__address(x86, "split"));
	assert_int_equal(
		sites__ifunc_targets(arm.module, fixture__address(arm, "resolver"), 0, targets), 2);
	assert_int_equal(targets[0], fixture__address(arm, "split"));
	assert_int_equal(targets[1], fixture__address(arm, "leaf"));
	assert_int_equal(
		sites__ifunc_targets(x86.module, fixture__address(x86, "only_jump"), 0, targets),
		0);
	fixture__close(x86);
	fixture__close(arm);
}

static void cross_off(void *wanted, uint64_t address)
{
	if (*(uint64_t *)wanted == address)
		*(uint64_t *)wanted = 0;
}

static bool is_call_return(const char *file, const char *label)
{
	struct fixture fixture = fixture__open(file);
	uint64_t wanted = fixture__address(fixture, label);

	sites__for_each_call_return(fixture.module, cross_off, &wanted);
	fixture__close(fixture);
	return !wanted;
}

static void reports_call_returns(void **state)
{
	(void)state;
	assert_true(is_call_return("code-x86_64.so", "after_call"));
	assert_true(is_call_return("code-x86_64.so", "in_sp_frame"));
	assert_true(is_call_return("code-x86_64.so", "in_fp_frame"));
	assert_true(is_call_return("code-x86_64.so", "in_r10_frame"));
	assert_false(is_call_return("code-x86_64.so", "two_returns_1"));
	assert_true(is_call_return("code-aarch64.so", "after_call"));
	assert_true(is_call_return("code-aarch64.so", "after_epilogue"));
	assert_true(is_call_return("code-aarch64.so", "in_fp_frame"));
	assert_false(is_call_return("code-aarch64.so", "in_leaf"));
}

static void classifies_x86_64_bytes(void **state)
{
	static const struct {
		const char *bytes;
		enum instruction_kind kind;
		bool emulated, skippable;
	} cases[] = {
		{ "\x41\x57", INSN_PLAIN, true, true },	  /* push %r15 */
		{ "\x6a\x01", INSN_PLAIN, false, false }, /* push $1 */
		{ "\x66\x90", INSN_NOP, false, true },
		{ "\x49\x89\xfa", INSN_PLAIN, false, true },	     /* mov %rdi,%r10 */
		{ "\x41\x89\xf9", INSN_PLAIN, false, false },	     /* mov %edi,%r9d */
		{ "\x48\x89\xe5", INSN_PLAIN, false, false },	     /* mov %rsp,%rbp */
		{ "\x48\x89\xc4", INSN_PLAIN, false, false },	     /* mov %rax,%rsp */
		{ "\x48\x89\x07", INSN_PLAIN, false, false },	     /* mov %rax,(%rdi) */
		{ "\x48\x83\xec\x80", INSN_PLAIN, false, false },    /* sub $-128,%rsp */
		{ "\xe2\x01", INSN_CONDITIONAL_JUMP, false, false }, /* loop */
		{ "\xe3\x01", INSN_CONDITIONAL_JUMP, false, false }, /* jrcxz */
		{ "\xf2\xeb\x01", INSN_JUMP, false, false },	     /* bnd jmp */
		{ "\xf2\xc3", INSN_RETURN, false, false },	     /* bnd ret */
		{ "\xcb", INSN_REFUSED_RETURN, false, false },	     /* lret */
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct listing listing = { 0 };

		assert_int_equal(decoder_x86_64.decode((const uint8_t *)cases[i].bytes,
						       strlen(cases[i].bytes), 0x1000, &listing),
				 0);
		assert_int_equal(listing.count, 1);
		assert_int_equal(listing.instructions->kind, cases[i].kind);
		assert_int_equal(listing.instructions->emulated, cases[i].emulated);
		assert_int_equal(listing.instructions->skippable, cases[i].skippable);
		free(listing.instructions);
	}
}

static void follows_aarch64_branches_backwards(void **state)
{
	/* b, b.eq, cbnz, tbnz and bl to the first word, then retab. */
	static const uint32_t words[] = { 0x14000000, 0x54ffffe0, 0xb5ffffc0,
					  0x3707ffa0, 0x97fffffc, 0xd65f0fff };
	struct listing listing = { 0 };

	(void)state;
	assert_int_equal(decoder_aarch64.decode((const uint8_t *)words, 6, 0x1000, &listing),
			 -EILSEQ);
	assert_int_equal(
		decoder_aarch64.decode((const uint8_t *)words, sizeof(words), 0x1000, &listing), 0);
	for (size_t i = 0; i < 5; i++)
		assert_int_equal(listing.instructions[i].target, 0x1000);
	assert_int_equal(listing.instructions[5].kind, INSN_REFUSED_RETURN);
	free(listing.instructions);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(finds_x86_64_sites),
		cmocka_unit_test(finds_aarch64_sites),
		cmocka_unit_test(moves_returns_only_where_the_epilogue_is_understood),
		cmocka_unit_test(moves_an_entry_only_past_what_its_row_can_spare),
		cmocka_unit_test(reads_an_overwritten_argument_from_its_copy),
		cmocka_unit_test(leaves_a_return_in_place_if_only_failures_take_it),
		cmocka_unit_test(moves_a_return_to_taken_branches_only_if_no_call_pays_more),
		cmocka_unit_test(moves_a_return_to_each_jump_that_leads_to_it),
		cmocka_unit_test(follows_tail_jumps_within_the_file),
		cmocka_unit_test(probes_the_jumps_that_it_does_not_follow),
		cmocka_unit_test(follows_tail_jumps_only_while_the_returns_fit),
		cmocka_unit_test(fails_only_outside_code),
		cmocka_unit_test(finds_ifunc_targets),
		cmocka_unit_test(reports_call_returns),
		cmocka_unit_test(classifies_x86_64_bytes),
		cmocka_unit_test(follows_aarch64_branches_backwards),
	};

	return cmocka_run_group_tests(tests, find_fixtures, NULL);
}
