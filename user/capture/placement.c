#include "capture/placement.h"

#include <linux/magic.h>
#include <stdlib.h>
#include <sys/vfs.h>

#include "target/module.h"
#include "util/mem.h"

/* The probes that one link set is about to gain. */
struct batch {
	struct placement *placement;
	struct link_set *set;
	uint64_t *offsets, *semaphores;
	size_t count;
};

static void add(struct batch *batch, uint64_t address, uint64_t semaphore)
{
	uint64_t offset;

	if (module__code_offset(batch->placement->module, address, &offset) ||
	    table__put(&batch->set->offsets, offset, batch->set))
		return;
	batch->offsets = array_grow(batch->offsets, batch->count, sizeof(offset));
	batch->semaphores = array_grow(batch->semaphores, batch->count, sizeof(offset));
	batch->offsets[batch->count] = offset;
	batch->semaphores[batch->count++] = semaphore;
}

/* Frees the batch. Attaches nothing if @err is set already, and returns the first error. */
static int attach(struct batch *batch, const struct tracee *tracee, enum uprobe_program program,
		  int err)
{
	const struct link_request request = {
		.module = batch->placement->module,
		.offsets = batch->offsets,
		.semaphores = batch->semaphores,
		.count = batch->count,
	};

	if (!err)
		err = tracee__attach(tracee, program, &batch->set->links, request);
	free(batch->offsets);
	free(batch->semaphores);
	return err;
}

int placement__link(struct placement *placement, const struct tracee *tracee)
{
	struct batch entries = { placement, .set = &placement->entries };
	struct batch return_sites = { placement, .set = &placement->return_sites };
	int err;

	for (size_t i = 0; i < placement->plan.count; i++) {
		const struct planned_probe *probe = &placement->plan.probes[i];

		if (probe->skipped)
			continue;
		add(&entries, probe->entry, probe->semaphore);
		for (size_t j = 0; probe->mode == RETURN_SITES && j < probe->sites.return_count;
		     j++)
			if (probe->sites.returns[j].address != probe->entry)
				add(&return_sites, probe->sites.returns[j].address, 0);
	}
	err = attach(&return_sites, tracee, ON_RETURN_SITE, 0);
	return attach(&entries, tracee, ON_ENTRY, err);
}

int placement__link_loader(struct placement *placement, const struct tracee *tracee, uint64_t hook)
{
	struct batch batch = { placement, .set = &placement->entries };

	add(&batch, hook, 0);
	return attach(&batch, tracee, ON_LOADER, 0);
}

static bool is_breakpoint(uint32_t code)
{
#ifdef __aarch64__
	return code == 0xd42000a0; /* brk #5 */
#else
	/* int3, or the call that the kernel makes of it on a five-byte nop. */
	return (uint8_t)code == 0xcc || (uint8_t)code == 0xe8;
#endif
}

bool placement__misses_mapping(const struct placement *placement, const struct tracee *tracee,
			       uint64_t bias)
{
	struct statfs status;

	if (fstatfs(module__fd(placement->module), &status) ||
	    status.f_type != OVERLAYFS_SUPER_MAGIC)
		return false;
	for (size_t i = 0; i < placement->plan.count; i++) {
		const struct planned_probe *probe = &placement->plan.probes[i];
		uint32_t code;

		if (!probe->skipped &&
		    !proc__read_memory(tracee->tid, probe->entry + bias, &code, sizeof(code)))
			return !is_breakpoint(code);
	}
	return false;
}

static void drop(struct link_set *set)
{
	links__drop(&set->links);
	table__clear(&set->offsets, NULL);
}

/* Entries go last, since it is by them that the traps are counted until all have gone. */
void placement__drop_links(struct placement *placement)
{
	drop(&placement->return_sites);
	drop(&placement->entries);
}

void placement__close_entries(struct placement *placement)
{
	links__close(&placement->entries.links);
}
