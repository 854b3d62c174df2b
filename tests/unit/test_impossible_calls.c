/* Results that no real allocator gives, but any library with its symbols can. */
#include "sandbox.h"

#include "providers/registry.h"

#define PAGE ((uint64_t)getpagesize())
#define HALF (1ULL << 63)

static struct model *model;
static struct feed feed;
static char lines[256];

static void take_block(struct sink *sink, const struct block_end *end)
{
	(void)sink;
	snprintf(lines + strlen(lines), sizeof(lines) - strlen(lines), "%s %d+%d;",
		 end->state == BLOCK_FREED ? "freed" : "left", (int)(end->block->address / PAGE),
		 (int)(end->block->size / PAGE));
}

static void ignore_event(struct sink *sink, const struct event *event)
{
	(void)sink, (void)event;
}

static void ignore_usage(struct sink *sink, const struct usage_point *point)
{
	(void)sink, (void)point;
}

static void ignore_loss(struct sink *sink, const struct loss *loss)
{
	(void)sink, (void)loss;
}

static int begin(void **state)
{
	static struct sink sink = { .event = ignore_event,
				    .block = take_block,
				    .usage = ignore_usage,
				    .loss = ignore_loss };

	(void)state;
	lines[0] = '\0';
	model = model__new(&sink);
	feed = (struct feed){ .books = books__new(model, 1) };
	return 0;
}

static void assert_blocks(const char *expected)
{
	books__close(feed.books);
	feed__clear(&feed);
	model__free(model);
	assert_string_equal(lines, expected);
}

static void send(enum record_kind kind, const char *symbol, uint64_t address, uint64_t size,
		 uint64_t aux)
{
	struct call_record record = { .kind = kind, .operands = { address, size, aux } };
	struct operation op;

	while (strcmp(registry__row(record.row)->symbol, symbol) != 0)
		record.outer_row = ++record.row;
	assert_true(registry__decode(&record, &op));
	registry__feed(&feed, &record, sizeof(record), &op);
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
	assert_blocks("left 1+1;left 1+2;");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(an_empty_or_endless_mmap_is_no_block, begin),
		cmocka_unit_test_setup(mappings_around_the_whole_address_space_do_not_hang, begin),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
