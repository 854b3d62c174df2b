/* The malloc family, as LIBC, and the mappings that a program makes itself, as LIBC_MMAP. What one
 * of these calls does inside, such as malloc's own mmap, is hidden.
 */
#include "providers/libc.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

#include "providers/feed.h"
#include "util/mem.h"

static struct keyspace libc_keys = { "libc", .is_sampled = true,
				     .no_memory_codes = (const int[]){ ENOMEM, 0 } };
static struct keyspace libc_mmap_keys = { .name = "libc-mmap" };
const struct type libc_type = { .name = "LIBC", .is_on_host = true };
static const struct type libc_mmap_type = { .name = "LIBC_MMAP", .is_on_host = true };

#define MAX_ERRNO 4095

static const struct probe_family allocs = { ACTION_ALLOC, &libc_keys, SUCCESS_IF_NONNULL,
					    &libc_type, 0 };
static const struct probe_family status_allocs = { ACTION_ALLOC, &libc_keys, SUCCESS_IF_ZERO,
						   &libc_type, 0 };
static const struct probe_family frees = { ACTION_FREE, &libc_keys, SUCCESS_AT_ENTRY, &libc_type,
					   0 };
static const struct probe_family reallocs = { ACTION_FREE, &libc_keys, SUCCESS_AT_RETURN,
					      &libc_type, 0 };
static const struct probe_family maps = { ACTION_ALLOC, &libc_mmap_keys, SUCCESS_AT_RETURN,
					  &libc_mmap_type, 0 };
static const struct probe_family remaps = { ACTION_CARVE, &libc_mmap_keys, SUCCESS_AT_RETURN,
					    &libc_mmap_type, 0 };
static const struct probe_family unmaps = { ACTION_CARVE, &libc_mmap_keys, SUCCESS_IF_ZERO,
					    &libc_mmap_type, 0 };

static void on_heap(const __u64 *operands, struct operation *op)
{
	(void)operands;
	op->kind.space = "host";
}

static void counted(const __u64 *operands, struct operation *op)
{
	on_heap(operands, op);
	op->size = op->requested_size =
		size_product(operands[OPERAND_SIZE], operands[OPERAND_AUX0]);
}

static uint64_t whole_pages(uint64_t size)
{
	return size_rounded_up(size, (uint64_t)getpagesize());
}

static void in_pages(const __u64 *operands, struct operation *op)
{
	on_heap(operands, op);
	op->size = whole_pages(op->size);
}

/* The allocating half of a call that also releases. */
static struct operation allocation(const struct operation *op, uint64_t address, uint64_t size)
{
	struct operation half = *op;

	half.action = ACTION_ALLOC;
	half.announced = false;
	half.key = half.address = address;
	half.size = half.requested_size = size;
	return half;
}

/* Operands: the old block, the size, the new block. */
static void feed_realloc(struct feed *feed, const struct call *call, struct operation *op)
{
	struct operation grown = allocation(op, call->operands[OPERAND_AUX0], op->size);

	if (call->kind == RECORD_RELEASING) {
		if (op->address)
			books__begin(feed->books, op);
	} else if (!grown.address && grown.size) {
		books__withdraw(feed->books, op);
		books__fail(feed->books, &grown, 0);
	} else {
		if (op->address)
			books__succeed(feed->books, op);
		if (grown.address && !call->unsampled)
			books__succeed(feed->books, &grown);
	}
}

static bool is_map_failure(uint64_t result)
{
	return result >= (uint64_t)-MAX_ERRNO;
}

/* Whatever was mapped there has been replaced. */
static void add_mapping(struct feed *feed, struct operation *mapped, bool is_memory)
{
	struct operation replaced;

	mapped->size = whole_pages(mapped->size);
	/* The kernel maps no such range, and it would carve nothing from the blocks under it. */
	if (mapped->address + mapped->size <= mapped->address)
		return;
	replaced = *mapped;
	replaced.action = ACTION_CARVE;
	books__succeed(feed->books, &replaced);
	if (is_memory)
		books__succeed(feed->books, mapped);
}

/* Operands: the result, the length, the protection, the flags. */
static void feed_mmap(struct feed *feed, const struct call *call, struct operation *op)
{
	op->kind.alloc_type = call->operands[OPERAND_AUX1] & MAP_ANONYMOUS ? "anonymous" : "file";
	if (is_map_failure(op->address))
		books__fail(feed->books, op, 0);
	else /* Reserved address space is not usage. */
		add_mapping(feed, op, (uint32_t)call->operands[OPERAND_AUX0] != PROT_NONE);
}

/* Operands: the old address and length, the new length, the result. */
static void feed_mremap(struct feed *feed, const struct call *call, struct operation *op)
{
	struct operation moved =
		allocation(op, call->operands[OPERAND_AUX1], call->operands[OPERAND_AUX0]);
	const struct entry *old =
		ledger__around(books__ledger(feed->books), op->keyspace, op->address);

	if (old)
		moved.kind = *old->block.kind;
	if (call->kind == RECORD_RELEASING) {
		books__begin(feed->books, op);
	} else if (is_map_failure(moved.address)) {
		books__withdraw(feed->books, op);
		books__fail(feed->books, &moved, 0);
	} else {
		books__succeed(feed->books, op);
		add_mapping(feed, &moved, true);
	}
}

/* clang-format off */

#define ROW(symbol, family, meaning, extra_flags, ...) \
	{ #symbol, &(family), 0, RETURN_ALL_SITES, .describe = (meaning), \
	  .flags = ROW_HIDES_INNER | (extra_flags), __VA_ARGS__ }
#define ALLOC(symbol, size) ROW(symbol, allocs, on_heap, 0, .operands = { RESULT, size })

static const struct probe_row rows[] = {
	ALLOC(malloc, ARG(0)),
	ALLOC(aligned_alloc, ARG(1)),
	ALLOC(memalign, ARG(1)),
	ALLOC(valloc, ARG(0)),
	ROW(calloc, allocs, counted, 0, .operands = { RESULT, ARG(0), ARG(1) },
	    .sampling = SAMPLE_BY_PRODUCT),
	ROW(pvalloc, allocs, in_pages, 0, .operands = { RESULT, ARG(0) }, .sampling = SAMPLE_ALWAYS),
	ROW(posix_memalign, status_allocs, on_heap, 0, .operands = { OUT(0), ARG(2) }),
	ROW(realloc, reallocs, on_heap, ROW_ALLOCATES, .operands = { ARG(0), ARG(1), RESULT },
	    .sampling = SAMPLE_MOVED, .feed = feed_realloc),
	{ "free", &frees, .mode = RETURN_NONE, .operands = { ARG(0) } },
	ROW(mmap, maps, on_heap, 0, .operands = { RESULT, ARG(1), ARG(2), ARG(3) }, .feed = feed_mmap),
	ROW(mremap, remaps, in_pages, ROW_ALLOCATES, .operands = { ARG(0), ARG(1), ARG(2), RESULT },
	    .feed = feed_mremap),
	ROW(munmap, unmaps, in_pages, 0, .operands = { ARG(0), ARG(1) }),
};

/* clang-format on */

const struct provider libc_provider = {
	"libc",
	rows,
	ARRAY_SIZE(rows),
	"the malloc family and mmap",
	.on_request = true,
	.types = TYPES(&libc_type, &libc_mmap_type),
	.plumbing = PLUMBING("*[mcv]alloc", "*realloc", "*memalign", "*aligned_alloc", "*mmap",
			     "*mmap64", "*mremap", "*strdup", "operator new*"),
};
