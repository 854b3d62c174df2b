/* ggml's backend buffers, by handle. The public calls end in a jump to the backend, so the result
 * comes from ggml_backend_buffer_init. Wrappers around other buffers pass there too, but outside
 * any allocation, which keeps their bytes from being counted twice.
 */
#include "providers/list.h"
#include "util/mem.h"

static struct keyspace ggml_keys = { "ggml", .is_sampled = true };
static const struct type ggml_type = { .name = "GGML" };
static const struct type ggml_mapped_type = { .name = "GGML_MAPPED",
					      .role = ROLE_BORROWED,
					      .is_on_host = true };

/* The interface goes by value: on x86_64's stack, but as a pointer in a register on aarch64. */
#ifdef __aarch64__
#define INIT_SIZE ARG(3)
#else
#define INIT_SIZE ARG(2)
#endif

static const struct probe_family allocs = { ACTION_ALLOC, &ggml_keys, SUCCESS_IF_NONNULL,
					    &ggml_type, 0 };
static const struct probe_family frees = { ACTION_FREE, &ggml_keys, SUCCESS_AT_ENTRY, &ggml_type,
					   0 };

/* Where a backend keeps its buffers cannot be told from these calls. */
static void owned(const __u64 *operands, struct operation *op)
{
	(void)operands;
	op->kind.space = "backend";
	/* A placeholder, as in the dry run by which llama.cpp fits a model to memory. */
	if (!op->size)
		op->flags |= OPERATION_EMPTY;
}

/* Someone else's memory, normally the model file. */
static void borrowed(const __u64 *operands, struct operation *op)
{
	(void)operands;
	op->kind.type = &ggml_mapped_type;
	op->kind.space = "host";
}

/* Backends are C++ and may throw. */
static const struct probe_row rows[] = {
	{ "ggml_backend_alloc_buffer", &allocs, 0, RETURN_SITES, .operands = { RESULT, ARG(1) },
	  .describe = owned },
	{ "ggml_backend_buft_alloc_buffer", &allocs, 0, RETURN_SITES,
	  .operands = { RESULT, ARG(1) }, .describe = owned },
	{ "ggml_backend_dev_buffer_from_host_ptr", &allocs, 0, RETURN_SITES,
	  .operands = { RESULT, ARG(2) }, .describe = borrowed },
	{ "ggml_backend_buffer_init", &allocs, 1, RETURN_SITES, .operands = { RESULT, INIT_SIZE },
	  .flags = ROW_NEEDS_OUTER },
	{ "ggml_backend_buffer_free", &frees, 1, RETURN_NONE, .operands = { ARG(0) } },
};

const struct provider ggml_provider = {
	"ggml",
	rows,
	ARRAY_SIZE(rows),
	"ggml's backend buffers, as in llama.cpp",
	.silence_hint =
		"the program may run a copy of ggml of its own that has no symbols, as ollama does",
	.types = TYPES(&ggml_type, &ggml_mapped_type),
	.plumbing =
		PLUMBING("libggml-base*", "ggml_backend_*alloc_buffer", "ggml_backend_buffer_init"),
};
