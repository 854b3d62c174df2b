#include "providers/torch_allocator.h"

#include <string.h>

#include "target/module.h"
#include "target/sites.h"

#define ALLOCATE_SLOT 2
/* raw_deleter() follows `allocate`; from PyTorch 2.3 on, after is_simple_data_ptr(). */
#define LAST_RAW_DELETER_SLOT 4

uint64_t torch_allocator__find(struct locator *locator, uint64_t symbol)
{
	pid_t tid = locator->tid;
	uint64_t object = proc__read_word(tid, symbol + locator->mapping->bias);
	uint64_t vtable = proc__read_word(tid, object);
	uint64_t name = proc__read_word(tid, proc__read_word(tid, vtable - 8) + 8);
	char *type = locator->found_instead;

	if (!object) {
		locator->problem = "its allocator is not set up yet";
		locator->may_clear = true;
		return 0;
	}
	proc__read_text(tid, name, type, sizeof(locator->found_instead));
	/* gcc puts a star before the name of a type that is local to its file. */
	if (type[0] == '*')
		memmove(type, type + 1, strlen(type));
	return vtable;
}

static uint64_t read_slot(const struct locator *locator, uint64_t vtable, uint64_t slot)
{
	return proc__read_word(locator->tid, vtable + 8 * slot) - locator->mapping->bias;
}

size_t torch_allocator__locate_allocate(struct locator *locator, uint64_t vtable,
					uint64_t found[MAX_LOCATED])
{
	found[0] = read_slot(locator, vtable, ALLOCATE_SLOT);
	return vtable ? 1 : 0;
}

/* Returns its place in the list; MAX_LOCATED if that is full. */
static size_t learn(struct learnt_functions *learnt, uint64_t address)
{
	size_t i = 0;

	while (i < learnt->count && learnt->addresses[i] != address)
		i++;
	if (i == learnt->count && i < MAX_LOCATED) {
		learnt->addresses[learnt->count++] = address;
		learnt->wants_probes = true;
	}
	return i;
}

/* A deleter is certain only once `allocate` has returned it, and the blocks until then are in
 * doubt. The functions that raw_deleter() can return are probed beforehand, so there are none.
 */
size_t torch_allocator__locate_deleters(struct locator *locator, uint64_t vtable,
					uint64_t found[MAX_LOCATED])
{
	struct learnt_functions *learnt = locator->learnt;
	const struct mapping *mapping = locator->mapping;
	uint64_t targets[MAX_IFUNC_TARGETS], offset;
	size_t count = 0;

	for (uint64_t slot = ALLOCATE_SLOT + 1; vtable && slot <= LAST_RAW_DELETER_SLOT; slot++)
		for (size_t i = sites__ifunc_targets(mapping->module,
						     read_slot(locator, vtable, slot), 0, targets);
		     i-- > 0;)
			learn(learnt, targets[i] + mapping->bias);
	for (size_t i = 0; vtable && i < learnt->count; i++)
		if (!module__code_offset(mapping->module, learnt->addresses[i] - mapping->bias,
					 &offset))
			found[count++] = learnt->addresses[i] - mapping->bias;
	return count;
}

bool torch_allocator__decode(struct call_reader *reader, const struct call *call, int device_type,
			     struct operation *op)
{
	const struct data_ptr_payload *payload = call->payload;
	size_t deleter;

	if (call->code || !payload->result.data || payload->result.device_type != device_type)
		return false;
	deleter = learn(&reader->learnt, payload->result.deleter);
	op->in_doubt |= deleter == MAX_LOCATED || !reader->learnt.live_ns[deleter] ||
			reader->learnt.live_ns[deleter] > op->time_ns;
	op->address = payload->result.data;
	op->key = payload->result.context;
	op->kind.device = (int)payload->result.device;
	return true;
}
