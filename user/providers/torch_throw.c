/* The exceptions by which PyTorch's allocators say that memory has run out. */
#include <string.h>

#include "providers/ascend_driver.h"
#include "providers/oom.h"
#include "providers/registry.h"
#include "providers/torch_npu.h"
#include "util/mem.h"

#define POOL_EXCEPTION "N3c1016OutOfMemoryErrorE"

static bool has_npu_pool(const struct call_reader *reader)
{
	return call_reader__has(reader, &torch_npu_vtable_provider) ||
	       call_reader__has(reader, &torch_npu_report_provider);
}

struct throw_payload {
	uint64_t outer_row, outer_size;
	char type[sizeof(POOL_EXCEPTION) + 1];
};

/* torch_npu's `allocate` also throws when a device is broken, so there it takes a failed request
 * or the exception's type to tell. c10::alloc_cpu has neither.
 */
static void take_throw(struct call_reader *reader, const struct call *call, struct operation *op)
{
	const struct throw_payload *payload = call->payload;
	const struct probe_row *outer = registry__row(payload->outer_row);
	const struct type *type =
		outer && outer->family->action == ACTION_ALLOC ? outer->family->type : NULL;
	bool on_host = type && type->role == ROLE_TENSORS && type->is_on_host;
	const struct oom *held = table__get(&reader->held_ooms, (uint64_t)op->tid);
	bool npu_ran_out = ooms__is_unanswered(reader, held) ?
				   declared_keyspaces[held->op.keyspace]->driver == &ascend_driver :
				   has_npu_pool(reader) && !strcmp(payload->type, POOL_EXCEPTION);

	if (!on_host && !npu_ran_out)
		return;
	op->name = "c10::OutOfMemoryError";
	op->kind.space = on_host ? "host" : "device";
	if (on_host || type == &pta_type) {
		op->name = outer->name;
		op->requested_size = payload->outer_size;
	}
	if (on_host)
		ooms__raise(reader, (struct oom){ .op = *op });
	else
		ooms__pool_failed(reader, op);
}

static const struct probe_family throws = { ACTION_NONE, NULL, SUCCESS_AT_ENTRY, &pta_type, 0 };

/* A probe on its entry is out of the way before the unwinding starts. Its second argument is the
 * std::type_info, whose second word points at the type's mangled name.
 */
static const struct probe_row rows[] = {
	{ "__cxa_throw", &throws, .mode = RETURN_NONE,
	  .operands = { NO_OPERAND, NO_OPERAND, IN(1, 8) }, .flags = ROW_RAISES,
	  .reads = READS(COPY_WORD(SOURCE_OUTER_ROW, struct throw_payload, outer_row),
			 COPY_WORD(SOURCE_OUTER_SIZE, struct throw_payload, outer_size),
			 COPY_TEXT(FROM_OPERAND(OPERAND_AUX0), struct throw_payload, type)),
	  .take = take_throw },
};

static const struct provider *const throwers[] = { &torch_npu_report_provider,
						   &torch_npu_vtable_provider, &torch_cpu_provider,
						   NULL };

const struct provider throw_provider = { "out-of-memory exceptions", rows, ARRAY_SIZE(rows),
					 .is_busy = true, .serves = throwers };
