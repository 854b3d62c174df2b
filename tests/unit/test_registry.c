#include "sandbox.h"

#include "providers/registry.h"

static uint16_t row_of(const char *symbol)
{
	for (size_t i = 0; i < registry__row_count(); i++)
		if (!strcmp(registry__row(i)->symbol, symbol))
			return (uint16_t)i;
	fail_msg("no row for %s", symbol);
	return 0;
}

static struct operation decode(const char *symbol, uint64_t aux0, uint64_t aux1)
{
	const struct call_record record = {
		.kind = RECORD_SUCCEEDED,
		.row = row_of(symbol),
		.outer_row = row_of("aclrtMalloc"),
		.outer_size = 1000,
		.operands = { 0x7000, 1056, aux0, aux1 },
	};
	struct operation op;

	assert_true(registry__decode(&record, &op));
	return op;
}

static void assert_kind(struct operation op, const char *expected)
{
	char *text = xasprintf("%s %d %s %s %s", op.kind.type->name, op.kind.device, op.kind.space,
			       op.kind.page_type, op.kind.owner);

	assert_string_equal(text, expected);
	free(text);
}

static void decodes_the_flag_of_halmemalloc(void **state)
{
	static const struct {
		uint64_t flag;
		const char *kind;
	} cases[] = {
		/* What the open-source runtime passes. */
		{ 0x2100000000924400, "HAL 0 device huge CANN@APP" },
		{ 0x2100000000904400, "HAL 0 device normal CANN@APP" },
		{ 0x2100000000900800, "HOST_PINNED -1 host normal CANN@APP" },
		{ 0x2100000080004400, "HAL 0 device giant CANN@APP" },
		{ 0x2100000002900400, "HAL 0 device normal CANN@APP" },
		{ 0x2100000000900000, "HAL 0 svm normal CANN@APP" },
		{ 0x0700000000901800, "HOST_PINNED -1 host_uva normal CANN@RUNTIME" },
		{ 0x0600000000900c00, "HAL 0 dvpp normal CANN@DVPP" },
		{ 0x0000000000021c00, "HAL -1 uvm huge CANN@UNKNOWN" },
		/* The edges of each field. */
		{ 0x03000000000007ff, "HAL 1023 device normal CANN@HCCL" },
		{ 0x4c00000000001003, "HOST_PINNED -1 host_agent normal CANN@CUSTOM_SCHEDULE" },
		{ 0x4d00000000003c00, "HAL 0 unknown normal CANN@UNKNOWN" },
		{ 0x0a00000000000400, "HAL 0 device normal CANN@UNKNOWN" },
		{ 0xff00000000000400, "HAL 0 device normal CANN@UNKNOWN" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_kind(decode("halMemAllocInner", cases[i].flag, 0), cases[i].kind);
		assert_kind(decode("halMemAlloc", cases[i].flag, 0), cases[i].kind);
	}
}

static void takes_the_name_from_above_and_the_size_from_below(void **state)
{
	struct operation op = decode("halMemAllocInner", 0x400, 0);

	(void)state;
	assert_int_equal(op.action, ACTION_ALLOC);
	assert_string_equal(op.name, "aclrtMalloc");
	assert_int_equal(op.address, 0x7000);
	assert_int_equal(op.size, 1056);
	assert_int_equal(op.requested_size, 1000);
}

static void reserved_address_space_is_no_block(void **state)
{
	(void)state;
	assert_int_equal(decode("halMemAllocInner", 5 << 10, 0).action, ACTION_NONE);
}

/* The words are side and device, then module and page type. */
static void decodes_the_property_of_halmemcreate(void **state)
{
	(void)state;
	assert_kind(decode("halMemCreate", 3ULL << 32 | 1, 2ULL << 32 | 33),
		    "HAL 3 device giant CANN@APP");
	assert_kind(decode("halMemCreate", 3ULL << 32 | 2, 7),
		    "HOST_PINNED -1 host normal CANN@RUNTIME");
}

static void ignores_the_upper_half_of_a_device_argument(void **state)
{
	(void)state;
	assert_int_equal(decode("halDeviceClose", 0xdeadbeef00000002, 0).kind.device, 2);
	assert_int_equal(decode("halDeviceClose", 1024, 0).action, ACTION_NONE);
}

static void refuses_rows_that_do_not_exist(void **state)
{
	const uint16_t past = (uint16_t)registry__row_count();
	struct operation op;

	(void)state;
	assert_false(registry__decode(&(struct call_record){ .row = past }, &op));
	assert_false(registry__decode(&(struct call_record){ .outer_row = past }, &op));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(decodes_the_flag_of_halmemalloc),
		cmocka_unit_test(takes_the_name_from_above_and_the_size_from_below),
		cmocka_unit_test(reserved_address_space_is_no_block),
		cmocka_unit_test(decodes_the_property_of_halmemcreate),
		cmocka_unit_test(ignores_the_upper_half_of_a_device_argument),
		cmocka_unit_test(refuses_rows_that_do_not_exist),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
