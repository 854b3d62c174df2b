#include "trace/process.h"

#include <stdlib.h>
#include <string.h>

#include "util/mem.h"
#include "util/pod.h"

struct process *process__new(const struct run *run, pid_t pid, uint64_t start_ns)
{
	struct process *process = xcalloc(1, sizeof(*process));

	*process = (struct process){ .run = run, .pid = pid, .start_ns = start_ns };
	return process;
}

void process__free(struct process *process)
{
	keyed__clear(&process->holdings);
	keyed__clear(&process->origins);
	free(process->comm);
	free(process->container_id);
	free(process->pod_uid);
	free(process);
}

static void learn(char **known, const char *text)
{
	if (!text || !*text)
		return;
	free(*known);
	*known = xstrdup(text);
}

void process__take_note(struct process *process, const struct process_note *note)
{
	char uid[POD_UID_SIZE];

	find_pod_uid(note->cgroup ?: "", uid);
	learn(&process->comm, note->comm);
	learn(&process->container_id, note->container_id);
	learn(&process->pod_uid, uid);
	process->has_exited = note->exited;
}

void origins__add_unfreed(struct keyed *merged, const struct keyed *origins)
{
	for_each_item(const struct origin, origin, origins) {
		struct origin *sum;

		if (!sums__never_freed(&origin->sums).samples && !origin->sums.unknown.samples)
			continue;
		sum = keyed__at(merged, origin->pool->id, (uintptr_t)origin->stack, 0,
				sizeof(*sum));
		sum->pool = origin->pool;
		sum->stack = origin->stack;
		sums__merge(&sum->sums, &origin->sums);
	}
}

void process__visit_blocks(const struct process *process,
			   void (*visit)(void *context, const struct block *block), void *context)
{
	if (process->visit_blocks)
		process->visit_blocks(process->source, visit, context);
}

const char *block__owner(const struct block *block, char buffer[MAX_OWNER_SIZE])
{
	const struct block_kind *kind = block->kind;
	const struct stack *stack = block->origin->stack;
	const char *labels = stack ? stack->labels : NULL;
	const char *ranges = block->label ? block->label->text : NULL;

	if (!labels && !ranges)
		return kind->owner;
	snprintf(buffer, MAX_OWNER_SIZE, "%s%s%s%s%s", kind->owner ?: kind->type->name,
		 labels ? "@" : "", labels ?: "", ranges ? "@" : "", ranges ?: "");
	return buffer;
}

void block__describe(const struct block *block, struct attrs *attrs)
{
	static const char *const permissions[] = { "", "r", "w", "rw", "s", "rs", "ws", "rws" };
	const struct block_kind *kind = block->kind;

	attrs__text(attrs, "space", kind->space);
	attrs__unsigned(attrs, "requested_size", block->requested_size);
	attrs__text(attrs, "owner", block__owner(block, attrs->owner));
	attrs__text(attrs, "page_type", kind->page_type);
	attrs__text(attrs, "alloc_type", kind->alloc_type);
	if (kind->host_device != NO_DEVICE)
		attrs__signed(attrs, "host_device", kind->host_device);
	if (kind->sample_bytes)
		attrs__unsigned(attrs, "weight", block__bytes(block));
	if (block->step)
		attrs__unsigned(attrs, "step", block->step);
	if (block->parent_id)
		attrs__unsigned(attrs, "parent_id", block->parent_id);
	if (block->kernel_index)
		attrs__unsigned(attrs, "kernel_index", block->kernel_index);
	if (block->permissions)
		attrs__text(attrs, "permissions",
			    permissions[block->permissions & ~PERMISSIONS_KNOWN]);
}
