/* The native heap, as LIBC: glibc's, musl's, jemalloc's, tcmalloc's or mimalloc's, in a library or
 * linked in. What one of these calls does inside, such as malloc's own mmap, is hidden.
 */
#include "providers/libc.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "providers/registry.h"
#include "util/mem.h"

static struct keyspace libc_keys = { "libc", .is_sampled = true,
				     .no_memory_codes = (const int[]){ ENOMEM, 0 } };
const struct type libc_type = { .name = "LIBC", .is_on_host = true };

static const struct probe_family allocs = { ACTION_ALLOC, &libc_keys, SUCCESS_IF_NONNULL,
					    &libc_type, 0 };
static const struct probe_family status_allocs = { ACTION_ALLOC, &libc_keys, SUCCESS_IF_ZERO,
						   &libc_type, 0 };
static const struct probe_family frees = { ACTION_FREE, &libc_keys, SUCCESS_AT_ENTRY, &libc_type,
					   0 };
static const struct probe_family reallocs = { ACTION_FREE, &libc_keys, SUCCESS_AT_RETURN,
					      &libc_type, 0 };

void libc__on_host(const __u64 *operands, struct operation *op)
{
	(void)operands;
	op->kind.space = "host";
}

static void counted(const __u64 *operands, struct operation *op)
{
	libc__on_host(operands, op);
	op->size = op->requested_size =
		size_product(operands[OPERAND_SIZE], operands[OPERAND_AUX0]);
}

uint64_t libc__whole_pages(uint64_t size)
{
	return size_rounded_up(size, (uint64_t)getpagesize());
}

void libc__in_pages(const __u64 *operands, struct operation *op)
{
	libc__on_host(operands, op);
	op->size = libc__whole_pages(op->size);
}

struct operation libc__allocating_half(const struct operation *op, uint64_t address, uint64_t size)
{
	struct operation half = *op;

	half.action = ACTION_ALLOC;
	half.announced = false;
	half.key = half.address = address;
	half.size = half.requested_size = size;
	return half;
}

/* Operands: the old block, the size, the new block. */
static void take_realloc(struct call_reader *reader, const struct call *call, struct operation *op)
{
	struct operation grown = libc__allocating_half(op, call->operands[OPERAND_AUX0], op->size);

	if (call->kind == RECORD_RELEASING) {
		if (op->address)
			matcher__begin(reader->matcher, op);
	} else if (!grown.address && grown.size) {
		matcher__withdraw(reader->matcher, op);
		matcher__fail(reader->matcher, &grown, 0);
	} else {
		if (op->address)
			matcher__succeed(reader->matcher, op);
		if (grown.address && !call->unsampled)
			matcher__succeed(reader->matcher, &grown);
	}
}

static bool is_in(const struct stack *stack, uint32_t depth, const char *function)
{
	const char *name =
		stack && depth < stack->native_count ? stack->native[depth]->function : NULL;

	return name && !strncmp(name, function, strlen(function));
}

/* The memory of a CPU tensor or a ggml buffer is counted by its own provider, if that is in use. */
static bool is_counted_above(const struct call_reader *reader, const struct stack *stack)
{
	if (is_in(stack, 1, "c10::alloc_cpu"))
		return reader->probed & provider_bit(&torch_cpu_provider);
	return is_in(stack, 1, "ggml_aligned_malloc") && !is_in(stack, 2, "ggml_init") &&
	       reader->probed & provider_bit(&ggml_provider);
}

static void take_aligned(struct call_reader *reader, const struct call *call, struct operation *op)
{
	if (!is_counted_above(reader, op->stack))
		call_reader__apply(reader, call, op);
}

/* clang-format off */

#define ROW(symbol, family, meaning, extra_flags, ...) \
	{ #symbol, &(family), 0, RETURN_ALL_SITES, .describe = (meaning), \
	  .flags = ROW_HIDES_INNER | (extra_flags), __VA_ARGS__ }
#define ALLOC(symbol, size, ...) \
	ROW(symbol, allocs, libc__on_host, 0, .operands = { RESULT, size }, __VA_ARGS__)
#define REALLOC(symbol, ...) \
	ROW(symbol, reallocs, libc__on_host, ROW_ALLOCATES, .operands = { ARG(0), ARG(1), RESULT }, \
	    .sampling = SAMPLE_MOVED, .take = take_realloc, __VA_ARGS__)
#define FREE(symbol, ...) \
	{ #symbol, &frees, .mode = RETURN_NONE, .operands = { ARG(0) }, __VA_ARGS__ }
/* Only an allocator's own: the C++ library's operators call malloc and free, which see the block. */
#define OWN .beside = "malloc"
#define NEW(rest) \
	ALLOC(_Znwm##rest, ARG(0), OWN, .name = "operator new"), \
	ALLOC(_Znam##rest, ARG(0), OWN, .name = "operator new[]")
#define DELETE(rest) \
	FREE(_ZdlPv##rest, OWN, .name = "operator delete"), \
	FREE(_ZdaPv##rest, OWN, .name = "operator delete[]")

static const struct probe_row rows[] = {
	ALLOC(malloc, ARG(0)),
	ALLOC(aligned_alloc, ARG(1)),
	ALLOC(memalign, ARG(1)),
	ALLOC(valloc, ARG(0)),
	ROW(calloc, allocs, counted, 0, .operands = { RESULT, ARG(0), ARG(1) },
	    .sampling = SAMPLE_BY_PRODUCT),
	ROW(pvalloc, allocs, libc__in_pages, 0, .operands = { RESULT, ARG(0) },
	    .sampling = SAMPLE_ALWAYS),
	ROW(posix_memalign, status_allocs, libc__on_host, 0, .operands = { OUT(0), ARG(2) },
	    .take = take_aligned),
	REALLOC(realloc),
	FREE(free),
	FREE(free_sized, OWN),
	FREE(free_aligned_sized, OWN),

	NEW(),
	NEW(RKSt9nothrow_t),
	NEW(St11align_val_t),
	NEW(St11align_val_tRKSt9nothrow_t),
	DELETE(),
	DELETE(m),
	DELETE(RKSt9nothrow_t),
	DELETE(St11align_val_t),
	DELETE(mSt11align_val_t),
	DELETE(St11align_val_tRKSt9nothrow_t),

	ALLOC(mallocx, ARG(0), OWN),
	REALLOC(rallocx, OWN),
	FREE(dallocx, OWN),
	FREE(sdallocx, OWN),
	ALLOC(mi_zalloc, ARG(0), OWN),
	ALLOC(mi_malloc_aligned, ARG(0), OWN),
};

/* clang-format on */

const struct provider libc_provider = {
	"libc",
	rows,
	ARRAY_SIZE(rows),
	"malloc, new and mmap",
	.is_busy = true,
	.on_request = true,
	.types = TYPES(&libc_type),
	.plumbing =
		PLUMBING("*[mcv]alloc", "*realloc", "*memalign", "*aligned_alloc", "*strdup",
			 "operator new*", "libjemalloc*", "libtcmalloc*", "libmimalloc*", "*allocx",
			 "tc_new*", "mi_new*", "mi_zalloc", "mi_malloc_aligned",
			 /* The C++ library's containers grow for whoever fills them. */
			 "*std::vector<*>::_M_*", "*std::deque<*>::_M_*", "*std::_Rb_tree<*>::_M_*",
			 "*std::_Hashtable<*>::_M_*", "*std::*basic_string<*>::_M_*"),
};
