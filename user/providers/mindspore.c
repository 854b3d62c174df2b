/* MindSpore's pool. It reports its blocks to mstx, and describes itself for the log when it gives
 * up on a request.
 */
#include <stdlib.h>
#include <string.h>

#include "providers/ascend_driver.h"
#include "providers/oom.h"
#include "util/mem.h"

static struct keyspace mindspore_keys = { "mindspore", .holds_operands = true };
static const struct type mindspore_type = { .name = "MINDSPORE",
					    .role = ROLE_GRAPH,
					    .inside = &hal_type };

/* Whether MindSpore's pool asked. Without a stack, it is by far the likeliest to have. */
static bool is_mindspores(const struct operation *op)
{
	if (strcmp(op->name, "aclrtMallocPhysical") != 0)
		return false;
	for (uint32_t i = 0; op->stack && i < op->stack->native_count; i++) {
		const struct frame *frame = op->stack->native[i];

		if (frame->module && strstr(frame->module, "libmindspore"))
			return true;
	}
	return !op->stack || !op->stack->native_count;
}

static enum retry retries(const struct call_reader *reader, const struct operation *op)
{
	(void)reader;
	return is_mindspores(op) ? RETRY_UNSEEN : RETRY_NONE;
}

/* The pool also describes itself when it is taken down, so it takes a failed request to tell. */
static void take_pool_state(struct call_reader *reader, const struct call *call,
			    struct operation *op)
{
	const struct oom *held = table__get(&reader->held_ooms, (uint64_t)op->tid);

	(void)call;
	if (!held || !is_mindspores(&held->op))
		return;
	ooms__raise(reader, *held);
	free(table__take(&reader->held_ooms, (uint64_t)op->tid));
}

static const struct probe_family pool_states = { ACTION_NONE, NULL, SUCCESS_AT_ENTRY,
						 &mindspore_type, 0 };

#define POOL_STATE "_ZNK9mindspore6device22AbstractDynamicMemPool23DynamicMemPoolStateInfo"

/* It returns a string, so each of libstdc++'s string ABIs gives it another symbol. */
static const struct probe_row mindspore_rows[] = {
	{ POOL_STATE "Ev", &pool_states, .mode = RETURN_NONE, .take = take_pool_state },
	{ POOL_STATE "B5cxx11Ev", &pool_states, .mode = RETURN_NONE, .take = take_pool_state },
};

static const struct provider *const below_mindspore[] = { &ascend_provider, NULL };

const struct provider mindspore_provider = {
	"MindSpore's failures",
	mindspore_rows,
	ARRAY_SIZE(mindspore_rows),
	.serves = below_mindspore,
	.types = TYPES(&mindspore_type),
	.domains = DOMAINS({ "mindsporeMemPool", &mindspore_type, &mindspore_keys, true, 0 }),
	.retries = retries,
};
