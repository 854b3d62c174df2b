/* The mappings that a program makes itself, as LIBC_MMAP. The same rows serve for the C library's
 * functions and for the system calls behind them.
 */
#include <fnmatch.h>
#include <string.h>
#include <sys/mman.h>

#include "providers/libc.h"
#include "providers/registry.h"
#include "util/mem.h"

static struct keyspace libc_mmap_keys = { .name = "libc-mmap" };
static const struct type libc_mmap_type = { .name = "LIBC_MMAP", .is_on_host = true };

#define MAX_ERRNO 4095
#define ARENA_SIZE (1UL << 20) /* pymalloc's, from Python 3.10 on */
#define OLD_ARENA_SIZE (256UL << 10)

static const struct probe_family maps = { ACTION_ALLOC, &libc_mmap_keys, SUCCESS_AT_RETURN,
					  &libc_mmap_type, 0 };
static const struct probe_family remaps = { ACTION_CARVE, &libc_mmap_keys, SUCCESS_AT_RETURN,
					    &libc_mmap_type, 0 };
static const struct probe_family unmaps = { ACTION_CARVE, &libc_mmap_keys, SUCCESS_IF_ZERO,
					    &libc_mmap_type, 0 };

static bool matches(const struct frame *frame, const char *const *patterns)
{
	for (; patterns && *patterns; patterns++)
		if (!fnmatch(*patterns, basename(frame->module ?: ""), 0) ||
		    !fnmatch(*patterns, frame->function ?: "", 0))
			return true;
	return false;
}

/* The function that gets pymalloc an arena has no name in a stripped interpreter. */
static bool is_pymalloc_arena(const struct frame *caller, uint64_t size, uint64_t flags)
{
	return (size == OLD_ARENA_SIZE || size == ARENA_SIZE) &&
	       flags == (MAP_PRIVATE | MAP_ANONYMOUS) &&
	       matches(caller, PLUMBING("python", "python3*", "libpython3*", "_Py*_Arena*"));
}

static bool is_drivers(const struct call_reader *reader, const struct frame *caller)
{
	for (size_t i = 0; i < provider_count; i++)
		if (reader->probed & 1U << i && providers[i]->is_accelerator &&
		    matches(caller, providers[i]->plumbing))
			return true;
	return false;
}

/* Whoever makes an allocator grow is seldom who keeps the memory. The stack has to tell, because
 * the allocator's own probes may be off. A library's segments are no allocation either.
 */
static bool is_an_allocators(const struct call_reader *reader, const struct operation *op,
			     uint64_t flags)
{
	const char *const *wrappers = PLUMBING("mmap", "mmap64", "__mmap*", "*mremap", "syscall");
	const char *const *allocators =
		PLUMBING("malloc", "calloc", "realloc", "memalign", "posix_memalign",
			 "aligned_alloc", "__libc_*alloc*", "libjemalloc*", "je_*", "libtcmalloc*",
			 "tcmalloc::*", "TCMalloc_*", "libmimalloc*", "mi_*alloc*", "_mi_*");
	const uint32_t count = op->stack ? op->stack->native_count : 0;
	const struct frame *caller;
	uint32_t first = 0;

	while (first < count && matches(op->stack->native[first], wrappers))
		first++;
	if (first == count)
		return false;
	caller = op->stack->native[first];
	/* Further out may be an allocator that a signal handler has only interrupted. */
	for (uint32_t i = first; i < count; i++) {
		const struct frame *frame = op->stack->native[i];

		if (frame->module != caller->module || matches(frame, PLUMBING("__restore_rt")))
			break;
		if (matches(frame, allocators))
			return true;
	}
	return is_pymalloc_arena(caller, op->size, flags) || is_drivers(reader, caller) ||
	       matches(caller, PLUMBING("ld-*.so*")) ||
	       (flags & MAP_ANONYMOUS && first && matches(caller, PLUMBING("libc.so*")));
}

static bool is_map_failure(uint64_t result)
{
	return result >= (uint64_t)-MAX_ERRNO;
}

/* Whatever was mapped there has been replaced. */
static void add_mapping(struct call_reader *reader, struct operation *mapped, bool is_memory)
{
	struct operation replaced;

	mapped->size = libc__whole_pages(mapped->size);
	/* The kernel maps no such range, and it would carve nothing from the blocks under it. */
	if (mapped->address + mapped->size <= mapped->address)
		return;
	replaced = *mapped;
	replaced.action = ACTION_CARVE;
	matcher__succeed(reader->matcher, &replaced);
	if (is_memory)
		matcher__succeed(reader->matcher, mapped);
}

/* Operands: the result, the length, the protection, the flags. */
static void take_mmap(struct call_reader *reader, const struct call *call, struct operation *op)
{
	const uint32_t protection = call->operands[OPERAND_AUX0],
		       flags = call->operands[OPERAND_AUX1];

	op->kind.alloc_type = flags & MAP_ANONYMOUS ? "anonymous" : "file";
	if (is_map_failure(op->address))
		matcher__fail(reader->matcher, op, 0);
	else /* Reserved address space is not usage. */
		add_mapping(reader, op,
			    protection != PROT_NONE && !is_an_allocators(reader, op, flags));
}

/* Operands: the old address and length, the new length, the result. */
static void take_mremap(struct call_reader *reader, const struct call *call, struct operation *op)
{
	struct operation moved = libc__allocating_half(op, call->operands[OPERAND_AUX1],
						       call->operands[OPERAND_AUX0]);
	const struct entry *old =
		ledger__around(matcher__ledger(reader->matcher), op->keyspace, op->address);

	if (old)
		moved.kind = *old->block.kind;
	if (call->kind == RECORD_RELEASING) {
		matcher__begin(reader->matcher, op);
	} else if (is_map_failure(moved.address)) {
		matcher__withdraw(reader->matcher, op);
		matcher__fail(reader->matcher, &moved, 0);
	} else {
		const bool is_memory = old || !is_an_allocators(reader, op, MAP_ANONYMOUS);

		matcher__succeed(reader->matcher, op);
		add_mapping(reader, &moved, is_memory);
	}
}

/* clang-format off */

#define ROW(symbol, family, meaning, extra_flags, ...) \
	{ #symbol, &(family), 0, RETURN_ALL_SITES, .describe = (meaning), \
	  .flags = ROW_HIDES_INNER | (extra_flags), __VA_ARGS__ }

static const struct probe_row rows[SYSTEM_CALL_COUNT] = {
	[CALL_MMAP] = ROW(mmap, maps, libc__on_host, 0,
			  .operands = { RESULT, ARG(1), ARG(2), ARG(3) }, .take = take_mmap),
	[CALL_MREMAP] = ROW(mremap, remaps, libc__in_pages, ROW_ALLOCATES,
			    .operands = { ARG(0), ARG(1), ARG(2), RESULT }, .take = take_mremap),
	[CALL_MUNMAP] = ROW(munmap, unmaps, libc__in_pages, 0, .operands = { ARG(0), ARG(1) }),
};

/* clang-format on */

const struct provider libc_maps_provider = {
	"libc",
	rows,
	ARRAY_SIZE(rows),
	.is_busy = true,
	.on_request = true,
	.hidden_by = &libc_provider,
	.types = TYPES(&libc_mmap_type),
	.plumbing = PLUMBING("*mmap", "*mmap64", "*mremap", "syscall"),
};
