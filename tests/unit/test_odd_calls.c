/* Records that a test's target cannot be made to give: races between threads, and results that no
 * real allocator has, but any library with its symbols can.
 */
#include "sandbox.h"

#include <fnmatch.h>
#include <inttypes.h>

#include "providers/cuda_driver.h"
#include "providers/cxx.h"
#include "providers/mstx.h"
#include "providers/registry.h"

#define PAGE ((uint64_t)getpagesize())
#define HALF (1ULL << 63)
#define DESCRIPTOR 0x5000 /* any address but NULL */

static struct model *model;
static struct call_reader reader;
static char lines[256];
static uint32_t tid;

#define NOTE(...) snprintf(lines + strlen(lines), sizeof(lines) - strlen(lines), __VA_ARGS__)

static void take_block(struct listener *listener, const struct block *block, enum block_state state,
		       uint64_t end_ns)
{
	static const char *const states[] = { "freed", "left", "unknown" };

	(void)listener, (void)end_ns;
	NOTE("%s %" PRIu64 "+%" PRIu64 ";", states[state], block->address / PAGE,
	     block->size / PAGE);
}

static void take_event(struct listener *listener, const struct event *event)
{
	(void)listener;
	if (event->kind == EVENT_OP_LAUNCH)
		NOTE("%s %s;", event->type->name, event->name ?: "unnamed");
	for (size_t i = 0; i < event->attrs.count; i++)
		if (!strcmp(event->attrs.items[i].key, "total"))
			NOTE("total %" PRIu64 ";", event->attrs.items[i].as_unsigned / PAGE);
}

static void take_loss(struct listener *listener, const struct loss *loss)
{
	(void)listener;
	NOTE("%s %" PRIu64 ";", loss->cause, loss->count);
}

static int begin(void **state)
{
	static struct listener listener = { .event = take_event,
					    .block_closed = take_block,
					    .loss = take_loss };

	(void)state;
	lines[0] = '\0';
	tid = 1;
	model = model__new(registry__vocabulary());
	stream__listen(&model->stream, &listener);
	reader = (struct call_reader){ .matcher = matcher__new(model, 1) };
	return 0;
}

static void end(void)
{
	matcher__close(reader.matcher, BLOCK_LIVE);
	call_reader__clear(&reader);
	model__free(model);
}

static void assert_blocks(const char *expected)
{
	end();
	assert_string_equal(lines, expected);
}

/* @symbol is a shell pattern. */
static void deliver(const char *symbol, struct call_record *record, size_t size)
{
	struct operation op;

	while (fnmatch(symbol, registry__row(record->row)->symbol, 0))
		record->outer_row = ++record->row;
	record->tid = tid;
	assert_true(registry__decode(record, &op));
	registry__take(&reader, record, size, &op);
}

#define send(record_kind, symbol, ...)                                                     \
	deliver(symbol, &(struct call_record){ record_kind, .operands = { __VA_ARGS__ } }, \
		sizeof(struct call_record))

/* A stock mstx call whose descriptor says @count, and whose first element is a page at @address. */
static void send_batch(const char *symbol, uint64_t count, uint64_t address, int failed_reads)
{
	struct {
		struct call_record record;
		struct mstx_batch_payload payload;
	} message = { { RECORD_SUCCEEDED, .code = failed_reads, .operands = { 0, DESCRIPTOR } },
		      { .batch.count = count, .ranges = { { .ptr = address, .size = PAGE } } } };

	deliver(symbol, &message.record, sizeof(message));
}

static void send_heap(uint64_t address, uint64_t size)
{
	struct {
		struct call_record record;
		struct mstx_heap_payload payload;
	} message = { { .kind = RECORD_SUCCEEDED }, { .range = { .ptr = address, .size = size } } };

	deliver("mstxMemHeapRegister", &message.record, sizeof(message));
}

static void an_empty_or_endless_mmap_is_no_block(void **state)
{
	(void)state;
	send(RECORD_SUCCEEDED, "mmap", PAGE, 4 * PAGE, PROT_READ);
	send(RECORD_SUCCEEDED, "mmap", 2 * PAGE, 0, PROT_READ);
	send(RECORD_SUCCEEDED, "mmap", 3 * PAGE, -PAGE, PROT_READ);
	send(RECORD_RELEASING, "munmap", PAGE, PAGE, 0);
	send(RECORD_SUCCEEDED, "munmap", PAGE, PAGE, 0);
	assert_blocks("freed 1+4;left 2+3;");
}

static void mappings_around_the_whole_address_space_do_not_hang(void **state)
{
	(void)state;
	send(RECORD_SUCCEEDED, "cuMemCreate", PAGE, PAGE, 0);
	send(RECORD_SUCCEEDED, "cuMemMap", 0, HALF, 2 * PAGE);
	send(RECORD_SUCCEEDED, "cuMemMap", HALF, HALF, 2 * PAGE);
	send(RECORD_RELEASING, "cuMemUnmap", 0, UINT64_MAX, 0);
	/* The handle's reuse has the books search the pending unmap's range for it. */
	send(RECORD_SUCCEEDED, "cuMemCreate", PAGE, 2 * PAGE, 0);
	assert_blocks("unseen_free 1;unknown 1+1;left 1+2;");
}

static void sizes_that_would_wrap_a_total_are_losses(void **state)
{
	(void)state;
	send(RECORD_SUCCEEDED, "cuMemAlloc_v2", PAGE, 2 * PAGE);
	send(RECORD_SUCCEEDED, "cuMemAlloc_v2", 2 * PAGE, -PAGE);
	send(RECORD_SUCCEEDED, "cuMemAlloc_v2", 3 * PAGE, MAX_BYTES - PAGE);
	send(RECORD_SUCCEEDED, "cuMemAllocPitch_v2", 4 * PAGE, 1, 2, HALF);
	send(RECORD_SUCCEEDED, "rtMemPoolMallocAsync", 5 * PAGE, UINT64_MAX);
	send(RECORD_SUCCEEDED, "pvalloc", 6 * PAGE, UINT64_MAX);
	assert_int_equal(ledger__used(matcher__ledger(reader.matcher), &cuda_type, UNKNOWN_DEVICE),
			 2 * PAGE);
	assert_blocks("impossible_size 1;impossible_size 1;impossible_size 1;impossible_size 1;"
		      "impossible_size 1;left 1+2;");
}

static void only_a_gap_in_cudas_own_calls_hides_a_threads_device(void **state)
{
	const struct ledger *ledger = matcher__ledger(reader.matcher);

	(void)state;
	send(RECORD_SUCCEEDED, "cuCtxCreate_v2", 0x7000, 1);
	matcher__lose_keyspaces(reader.matcher, "overhead_budget",
				provider_keyspaces(provider_bit(&torch_cuda_provider)));
	send(RECORD_SUCCEEDED, "cuMemAlloc_v2", PAGE, PAGE);
	assert_int_equal(ledger__used(ledger, &cuda_type, 1), PAGE);

	matcher__lose_keyspaces(reader.matcher, "overhead_budget", 1U << cuda_memory_keys.number);
	send(RECORD_SUCCEEDED, "cuMemAlloc_v2", 2 * PAGE, PAGE);
	assert_int_equal(ledger__used(ledger, &cuda_type, UNKNOWN_DEVICE), PAGE);
	send(RECORD_SUCCEEDED, "cuCtxSetCurrent", 0x7000);
	send(RECORD_SUCCEEDED, "cuMemAlloc_v2", 4 * PAGE, 2 * PAGE);
	assert_int_equal(ledger__used(ledger, &cuda_type, 1), 2 * PAGE);
	end();
}

static void an_endless_or_unreadable_batch_is_one_loss_and_no_leak(void **state)
{
	(void)state;
	send_batch("mstxMemRegionsRegister", 1, PAGE, 0);
	send_batch("mstxMemRegionsUnregister", UINT64_MAX, 0, 0);
	send_batch("mstxMemRegionsRegister", 1, 2 * PAGE, 0);
	send_batch("mstxMemRegionsUnregister", 0, 0, 1);
	assert_blocks("unreadable_argument 1;unreadable_argument 1;unknown 1+1;unknown 2+1;");
}

static void an_endless_heap_leaves_no_total(void **state)
{
	(void)state;
	send_heap(PAGE, 8 * PAGE);
	send_batch("mstxMemRegionsRegister", 1, PAGE, 0);
	send_heap(16 * PAGE, -PAGE);
	send_batch("mstxMemRegionsRegister", 1, 2 * PAGE, 0);
	assert_blocks("total 8;left 1+1;left 2+1;");
}

static void dropping_one_of_several_stock_heaps_leaves_no_total(void **state)
{
	(void)state;
	send_heap(PAGE, PAGE);
	send_heap(2 * PAGE, PAGE);
	send(RECORD_SUCCEEDED, "mstxMemHeapUnregister", 0);
	send_heap(3 * PAGE, PAGE);
	send_batch("mstxMemRegionsRegister", 1, 3 * PAGE, 0);
	assert_blocks("left 3+1;");
}

static void a_mapping_in_the_wake_of_a_munmap_leaves_no_remnant(void **state)
{
	(void)state;
	send(RECORD_SUCCEEDED, "mmap", PAGE, 8 * PAGE, PROT_READ);
	send(RECORD_RELEASING, "munmap", PAGE, 8 * PAGE);
	tid = 2;
	send(RECORD_SUCCEEDED, "mmap", 7 * PAGE, 2 * PAGE, PROT_READ);
	tid = 1;
	send(RECORD_SUCCEEDED, "munmap", PAGE, 8 * PAGE);
	assert_blocks("freed 1+8;freed 1+6;left 7+2;");
}

static void two_threads_unmap_a_half_each(void **state)
{
	(void)state;
	send(RECORD_SUCCEEDED, "mmap", PAGE, 2 * PAGE, PROT_READ);
	for (tid = 1; tid <= 2; tid++)
		send(RECORD_RELEASING, "munmap", tid * PAGE, PAGE);
	for (tid = 1; tid <= 2; tid++)
		send(RECORD_SUCCEEDED, "munmap", tid * PAGE, PAGE);
	assert_blocks("freed 1+2;freed 2+1;");
}

static void a_device_close_does_not_free_a_newer_block(void **state)
{
	(void)state;
	send(RECORD_SUCCEEDED, "halMemAlloc", PAGE, PAGE);
	send(RECORD_RELEASING, "halDeviceClose", 0);
	tid = 2;
	send(RECORD_SUCCEEDED, "halMemAlloc", PAGE, 2 * PAGE);
	tid = 1;
	send(RECORD_SUCCEEDED, "halDeviceClose", 0);
	assert_blocks("freed 1+1;unknown 1+2;");
}

static void no_release_that_never_returns_leaves_a_leak(void **state)
{
	(void)state;
	send(RECORD_SUCCEEDED, "halMemAlloc", PAGE, PAGE);
	for (uint64_t page = 2; page <= 3; page++) {
		send(RECORD_SUCCEEDED, "cuMemCreate", page * PAGE, PAGE);
		send(RECORD_SUCCEEDED, "cuMemMap", page * PAGE, PAGE, page * PAGE);
	}
	for (uint64_t page = 4; page <= 7; page++)
		send(RECORD_SUCCEEDED, "mmap", page * PAGE, PAGE, PROT_READ);
	send(RECORD_RELEASING, "halDeviceClose", 0);
	tid = 2;
	send(RECORD_RELEASING, "cuMemUnmap", 2 * PAGE, 2 * PAGE);
	tid = 3;
	send(RECORD_RELEASING, "munmap", 5 * PAGE, 2 * PAGE);
	assert_blocks(
		"unknown 1+1;unknown 2+1;unknown 3+1;left 4+1;unknown 5+1;unknown 6+1;left 7+1;");
}

static void an_end_after_a_loss_takes_no_older_name(void **state)
{
	struct {
		struct call_record record;
		struct cxx_string name;
	} start = { { .kind = RECORD_ENTERED }, { .head.length = 3, .chars = "Add" } };

	(void)state;
	deliver("*RunOpApiV2*", &start.record, sizeof(start));
	call_reader__forget_pending(&reader);
	send(RECORD_SUCCEEDED, "*RunOpApiV2*", 0);
	assert_blocks("ATEN_START Add;ATEN_END unnamed;");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(an_empty_or_endless_mmap_is_no_block, begin),
		cmocka_unit_test_setup(mappings_around_the_whole_address_space_do_not_hang, begin),
		cmocka_unit_test_setup(sizes_that_would_wrap_a_total_are_losses, begin),
		cmocka_unit_test_setup(only_a_gap_in_cudas_own_calls_hides_a_threads_device, begin),
		cmocka_unit_test_setup(an_endless_or_unreadable_batch_is_one_loss_and_no_leak,
				       begin),
		cmocka_unit_test_setup(an_endless_heap_leaves_no_total, begin),
		cmocka_unit_test_setup(dropping_one_of_several_stock_heaps_leaves_no_total, begin),
		cmocka_unit_test_setup(a_mapping_in_the_wake_of_a_munmap_leaves_no_remnant, begin),
		cmocka_unit_test_setup(two_threads_unmap_a_half_each, begin),
		cmocka_unit_test_setup(a_device_close_does_not_free_a_newer_block, begin),
		cmocka_unit_test_setup(no_release_that_never_returns_leaves_a_leak, begin),
		cmocka_unit_test_setup(an_end_after_a_loss_takes_no_older_name, begin),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
