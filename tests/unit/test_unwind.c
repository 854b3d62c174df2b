/* The step that BPF runs, here over saved memory, and the table of its rules. */
#include "sandbox.h"

#include "stacks/rule_table.h"

#define BASE 0x7ffd0000ULL
#define WORDS 64
#define WORD(index) (BASE + 8ULL * (index))
#define CALLER 0x401234
#define PACK(...) rule_pack((struct unwind_rule){ __VA_ARGS__ })
#define CURSOR(...) ((struct unwind_cursor){ __VA_ARGS__ })

static __u64 stack[WORDS];

static int clear_stack(void **state)
{
	(void)state;
	memset(stack, 0, sizeof(stack));
	return 0;
}

static __u64 read_word(void *memory, __u64 address, __u64 sp)
{
	const __u64 *words = memory;

	return address >= sp && address >= BASE && address < WORD(WORDS) ?
		       words[(address - BASE) / 8] :
		       0;
}

static enum walk_status status_of(struct unwind_cursor at, __u64 rule)
{
	return unwind_step(&at, rule, read_word, stack);
}

static void assert_step(struct unwind_cursor at, __u64 rule, struct unwind_cursor expected)
{
	assert_int_equal(unwind_step(&at, rule, read_word, stack), WALK_RUNNING);
	assert_int_equal(at.pc, expected.pc);
	assert_int_equal(at.sp, expected.sp);
	assert_int_equal(at.fp, expected.fp);
	assert_int_equal(at.sp_is_bound, expected.sp_is_bound);
}

static void steps_from_the_stack_pointer(void **state)
{
	(void)state;
	stack[1] = 0xf00;
	stack[3] = CALLER;
	assert_step(CURSOR(.sp = BASE, .fp = 7), PACK(UNWIND_SP, 32, -8, 0),
		    CURSOR(CALLER, WORD(4), 7, 0, 0));
	assert_step(CURSOR(.sp = BASE, .fp = 7), PACK(UNWIND_SP, 32, -8, -24),
		    CURSOR(CALLER, WORD(4), 0xf00, 0, 0));
}

static void steps_from_the_frame_pointer(void **state)
{
	(void)state;
	stack[10] = WORD(20);
	stack[11] = CALLER;
	assert_step(CURSOR(.sp = BASE, .fp = WORD(10)), PACK(UNWIND_FP, 16, -8, -16),
		    CURSOR(CALLER, WORD(12), WORD(20), 0, 0));
}

static void steps_out_of_a_realigned_frame(void **state)
{
	(void)state;
	stack[9] = WORD(16);
	stack[10] = WORD(30);
	stack[15] = CALLER;
	assert_step(CURSOR(.sp = BASE, .fp = WORD(10)), PACK(UNWIND_REALIGNED, -8, 0, 0),
		    CURSOR(CALLER, WORD(16), WORD(30), 0, 0));
}

/* The interrupted stack may lie anywhere, even below the handler's. */
static void steps_out_of_a_signal_handler(void **state)
{
	(void)state;
	assert_int_equal(status_of(CURSOR(.sp = BASE), PACK(.kind = UNWIND_SIGNAL)),
			 WALK_TRUNCATED);
	stack[15] = 0xf00;
	stack[20] = 0x5000;
	stack[21] = CALLER;
	assert_step(CURSOR(.sp = BASE), PACK(.kind = UNWIND_SIGNAL),
		    CURSOR(CALLER + 1, 0x5000, 0xf00, 0, 0));
}

static void recovers_the_stack_pointer_after_a_frame_record(void **state)
{
	const struct unwind_cursor bound = { CALLER, WORD(4), WORD(10), .sp_is_bound = 1 };

	(void)state;
	stack[2] = WORD(10);
	stack[3] = CALLER;
	stack[10] = WORD(40);
	stack[11] = CALLER + 4;
	assert_step(CURSOR(.sp = BASE, .fp = WORD(2)), PACK(.kind = UNWIND_FRAME_RECORD), bound);
	assert_step(bound, PACK(UNWIND_SP, 64, -40, -48),
		    CURSOR(CALLER + 4, WORD(16), WORD(40), 0, 0));
	/* A frame that keeps no record gives no way to place it. */
	assert_int_equal(status_of(bound, PACK(UNWIND_SP, 64, -8, 0)), WALK_TRUNCATED);
}

static void is_complete_only_at_the_outermost_frame(void **state)
{
	const struct unwind_cursor at = { .sp = BASE, .fp = WORD(2) };

	(void)state;
	assert_int_equal(status_of(at, PACK(.kind = UNWIND_OUTERMOST)), WALK_COMPLETE);
	assert_int_equal(status_of(at, PACK(.kind = UNWIND_UNSUPPORTED)), WALK_TRUNCATED);
	assert_int_equal(status_of(at, PACK(.kind = UNWIND_NOT_CODE)), WALK_TRUNCATED);
	assert_int_equal(status_of(at, PACK(UNWIND_SP, 8 * WORDS + 8, -8, 0)), WALK_TRUNCATED);
	assert_int_equal(status_of(at, PACK(.kind = UNWIND_FRAME_RECORD)), WALK_TRUNCATED);
}

static void never_stays_in_place_or_goes_down(void **state)
{
	const struct unwind_cursor at = { .sp = WORD(8), .fp = WORD(6) };

	(void)state;
	for (int i = 0; i < WORDS; i++)
		stack[i] = WORD(6);
	assert_int_equal(status_of(at, PACK(UNWIND_SP, 0, 8, 0)), WALK_TRUNCATED);
	assert_int_equal(status_of(at, PACK(UNWIND_FP, 16, 8, 0)), WALK_TRUNCATED);
	assert_int_equal(status_of(at, PACK(UNWIND_REALIGNED, 16, 0, 0)), WALK_TRUNCATED);
	assert_int_equal(status_of(at, PACK(.kind = UNWIND_FRAME_RECORD)), WALK_TRUNCATED);
}

static void packs_offsets_up_to_their_limits(void **state)
{
	enum {
		FAR = 8 << 23,
		NEAR = 8 << 10
	};
	static const struct unwind_rule fitting[] = {
		{ UNWIND_SP, FAR - 8, -FAR, -FAR + NEAR - 8 },
		{ UNWIND_FP, -FAR, FAR - 8, FAR - 8 - NEAR },
	};
	static const struct unwind_rule too_much[] = {
		{ UNWIND_SP, FAR, -8, 0 },	{ UNWIND_SP, -FAR - 8, -8, 0 },
		{ UNWIND_SP, 8, FAR, 0 },	{ UNWIND_SP, 8, -FAR - 8, 0 },
		{ UNWIND_SP, 8, -8, NEAR - 8 }, { UNWIND_SP, 8, -8, -NEAR - 16 },
		{ UNWIND_SP, 12, -8, 0 },	{ UNWIND_SP, 8, -4, 0 },
		{ UNWIND_SP, 8, -8, -20 },
	};

	(void)state;
	for (const struct unwind_rule *rule = fitting; rule < fitting + 2; rule++) {
		__u64 packed = rule_pack(*rule);

		assert_int_equal(rule_kind(packed), rule->kind);
		assert_int_equal(rule_field(packed, 0, 24), (__s64)rule->cfa_offset);
		assert_int_equal(rule_field(packed, 24, 24), (__s64)rule->ra_offset);
		assert_int_equal(rule_field(packed, 48, 11),
				 (__s64)rule->fp_offset - rule->ra_offset);
	}
	for (size_t i = 0; i < ARRAY_SIZE(too_much); i++)
		assert_int_equal(rule_pack(too_much[i]), PACK(.kind = UNWIND_UNSUPPORTED));
	/* Zero means that there is no rule yet. */
	assert_int_not_equal(PACK(.kind = UNWIND_UNSUPPORTED), 0);
}

static void restores_a_hijacked_return_by_its_frame(void **state)
{
	struct stack_record record = {
		.hijack_count = 2,
		.hijacks = { { WORD(2), CALLER }, { WORD(6), CALLER + 1 }, { WORD(9), 0xbad } },
	};

	(void)state;
	assert_int_equal(unwind_unhijack(&record, WORD(2)), CALLER);
	assert_int_equal(unwind_unhijack(&record, WORD(6)), CALLER + 1);
	assert_int_equal(unwind_unhijack(&record, WORD(9)), 0);
	record.hijack_count = UINT32_MAX;
	assert_int_equal(unwind_unhijack(&record, WORD(3)), 0);
}

static int make_table(void **state)
{
	*state = xcalloc(RULE_BUCKETS, sizeof(struct rule_bucket));
	return 0;
}

static int free_table(void **state)
{
	free(*state);
	return 0;
}

static void a_rule_belongs_to_one_tracee_and_epoch(void **state)
{
	uint64_t salt = epoch_salt(1000, 0), rule = PACK(UNWIND_SP, 16, -8, 0);

	assert_int_equal(rule_table__find(*state, salt, CALLER), 0);
	rule_table__add(*state, salt, CALLER, rule);
	assert_int_equal(rule_table__find(*state, salt, CALLER), rule);
	assert_int_equal(rule_table__find(*state, salt, CALLER + 1), 0);
	assert_int_equal(rule_table__find(*state, epoch_salt(1000, 1), CALLER), 0);
	assert_int_equal(rule_table__find(*state, epoch_salt(2000, 0), CALLER), 0);
}

static void a_full_bucket_drops_its_oldest_rule(void **state)
{
	uint64_t pcs[RULES_PER_BUCKET + 1], pc = CALLER;

	for (int i = 0; i <= RULES_PER_BUCKET; i++) {
		while (rule_bucket_of(rule_key(1, ++pc)) != RULE_BUCKETS - 1)
			;
		pcs[i] = pc;
		rule_table__add(*state, 1, pc, PACK(UNWIND_SP, 8 * i, -8, 0));
	}
	assert_int_equal(rule_table__find(*state, 1, pcs[0]), 0);
	for (int i = 1; i <= RULES_PER_BUCKET; i++)
		assert_int_equal(rule_table__find(*state, 1, pcs[i]),
				 PACK(UNWIND_SP, 8 * i, -8, 0));
}

static void a_half_written_entry_matches_nothing(void **state)
{
	struct rule_bucket *table = *state;

	rule_table__add(table, 1, CALLER, PACK(UNWIND_SP, 16, -8, 0));
	table[rule_bucket_of(rule_key(1, CALLER))].entries[0].rule = PACK(UNWIND_SP, 32, -8, 0);
	assert_int_equal(rule_table__find(table, 1, CALLER), 0);
}

#define stack_test(test) cmocka_unit_test_setup(test, clear_stack)
#define table_test(test) cmocka_unit_test_setup_teardown(test, make_table, free_table)

int main(void)
{
	const struct CMUnitTest tests[] = {
		stack_test(steps_from_the_stack_pointer),
		stack_test(steps_from_the_frame_pointer),
		stack_test(steps_out_of_a_realigned_frame),
		stack_test(steps_out_of_a_signal_handler),
		stack_test(recovers_the_stack_pointer_after_a_frame_record),
		stack_test(is_complete_only_at_the_outermost_frame),
		stack_test(never_stays_in_place_or_goes_down),
		cmocka_unit_test(packs_offsets_up_to_their_limits),
		cmocka_unit_test(restores_a_hijacked_return_by_its_frame),
		table_test(a_rule_belongs_to_one_tracee_and_epoch),
		table_test(a_full_bucket_drops_its_oldest_rule),
		table_test(a_half_written_entry_matches_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
