#include "target/layout.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "target/module_internal.h"
#include "target/root_file.h"
#include "util/clock.h"
#include "util/mem.h"

#define LINGER_NS (2 * NS_PER_SECOND)

int layout_reading__take(pid_t tid, struct layout_reading *reading)
{
	int err;

	*reading = (struct layout_reading){ .time_ns = now_ns() };
	err = proc__code_mappings(tid, &reading->mappings, &reading->count);
	/* A thread on its way out shows no mappings, which must not read as "all unloaded". */
	if (!err && !reading->count) {
		layout_reading__clear(reading);
		return -ESRCH;
	}
	return err;
}

void layout_reading__clear(struct layout_reading *reading)
{
	code_mappings__free(reading->mappings, reading->count);
	*reading = (struct layout_reading){ 0 };
}

static int compare_start(const void *left, const void *right)
{
	const struct code_mapping *a = left, *b = right;

	return (a->start > b->start) - (a->start < b->start);
}

static const struct code_mapping *find_same(const struct layout_reading *reading,
					    const struct code_mapping *old)
{
	const struct code_mapping *now =
		bsearch(old, reading->mappings, reading->count, sizeof(*old), compare_start);

	if (now && now->end == old->end && now->offset == old->offset &&
	    now->device == old->device && now->inode == old->inode)
		return now;
	return NULL;
}

bool layout__has_lost_code(const struct layout *layout, const struct layout_reading *reading)
{
	const struct mapping *mapping;
	size_t cursor = 0;

	while ((mapping = layout__next_module(layout, &cursor)))
		if (!find_same(reading, &mapping->where))
			return true;
	return false;
}

static void clear_mapping(struct mapping *mapping)
{
	module__release(mapping->module);
	free(mapping->where.path);
}

static int open_module(struct mapping *mapping, struct module_set *modules, pid_t tid, int root_fd)
{
	const struct code_mapping *where = &mapping->where;
	struct module *module;
	int err = proc__open_mapping(tid, where);

	if (err >= 0)
		err = module_set__open(modules, err, where->path, root_fd, &module);
	if (err)
		return err;
	err = module__load_bias(module, where->start, where->offset, &mapping->bias);
	if (err)
		module__release(module);
	else
		mapping->module = module;
	return err;
}

static void add_mapping(struct layout *layout, const struct code_mapping *where,
			struct module_set *modules, pid_t tid, int root_fd)
{
	struct mapping mapping = { *where, .first_epoch = layout->epoch,
				   .last_epoch = layout->epoch };
	int err = where->inode ? open_module(&mapping, modules, tid, root_fd) : 0;

	/* It changed under us. Left out, it is tried again at the next reading. */
	if (err == -ENOENT || err == -ESRCH)
		return;
	if (err == -EPERM || err == -EACCES || err == -EMFILE || err == -ENFILE)
		layout->open_error = err;
	mapping.where.path = xstrdup(where->path);
	layout->mappings = array_grow(layout->mappings, layout->count, sizeof(mapping));
	layout->mappings[layout->count++] = mapping;
}

/* A library that was unloaded, overwritten and loaded again looks unchanged in the maps file. */
static bool was_replaced(const struct mapping *mapping, uint32_t epoch)
{
	return mapping->module &&
	       (module__is_void(mapping->module) ||
		(epoch != mapping->last_epoch && module__is_rewritten(mapping->module)));
}

void layout__update(struct layout *layout, const struct layout_reading *reading, uint32_t epoch,
		    struct module_set *modules, pid_t tid)
{
	bool *known = xcalloc(reading->count, sizeof(*known));
	int root_fd = proc__open_root(tid);
	size_t kept = 0;

	layout->epoch = epoch;
	layout->read_ns = reading->time_ns;
	for (size_t i = 0; i < layout->count; i++) {
		struct mapping *old = &layout->mappings[i];
		const struct code_mapping *same = old->gone_ns || was_replaced(old, epoch) ?
							  NULL :
							  find_same(reading, &old->where);

		if (same) {
			known[same - reading->mappings] = true;
			old->last_epoch = epoch;
		} else if (!old->gone_ns) {
			old->gone_ns = reading->time_ns;
		} else if (reading->time_ns > old->gone_ns + LINGER_NS) {
			clear_mapping(old);
			continue;
		}
		layout->mappings[kept++] = *old;
	}
	layout->count = kept;
	for (size_t i = 0; i < reading->count; i++)
		if (!known[i])
			add_mapping(layout, &reading->mappings[i], modules, tid, root_fd);
	if (root_fd >= 0)
		close(root_fd);
	free(known);
}

bool layout__has_module(const struct layout *layout, const struct module *module)
{
	const struct mapping *mapping;
	size_t cursor = 0;

	while ((mapping = layout__next_module(layout, &cursor)))
		if (mapping->module == module)
			return true;
	return false;
}

bool layout__has_library(const struct layout *layout, uint64_t bias, uint32_t epoch)
{
	for (size_t i = 0; i < layout->count; i++) {
		const struct mapping *mapping = &layout->mappings[i];

		if (mapping->module && mapping->bias == bias && epoch >= mapping->first_epoch &&
		    epoch <= mapping->last_epoch)
			return true;
	}
	return false;
}

void layout__add_departed(struct layout *layout, struct module_set *modules, const char *path,
			  uint64_t bias, uint64_t dynamic, uint32_t epoch)
{
	size_t cursor = 0, count = 0;
	const struct mapping *any = layout__next_module(layout, &cursor);
	int root_fd = any ? module__root_fd(any->module) : -1;
	int fd = root_fd < 0 || *path != '/' ? -1 : root_file__open(root_fd, path);
	const struct code_segment *segments = NULL;
	struct module *module;
	GElf_Shdr header;

	if (fd < 0 || module_set__open(modules, fd, path, root_fd, &module))
		return;
	if (elf_file__section(module__file(module), ".dynamic", &header) &&
	    header.sh_addr + bias == dynamic)
		segments = module__code_segments(module, &count);
	for (size_t i = 0; i < count; i++) {
		uint64_t start = segments[i].address + bias;

		layout->mappings = array_grow(layout->mappings, layout->count, sizeof(*any));
		layout->mappings[layout->count++] = (struct mapping){
			{ start, start + segments[i].size, .path = xstrdup(path) },
			module__hold(module),
			bias,
			epoch,
			epoch,
			.gone_ns = now_ns(),
		};
	}
	module__release(module);
}

void layout__clear(struct layout *layout)
{
	for (size_t i = 0; i < layout->count; i++)
		clear_mapping(&layout->mappings[i]);
	free(layout->mappings);
	*layout = (struct layout){ 0 };
}

const struct mapping *layout__find(const struct layout *layout, uint64_t address, uint32_t epoch)
{
	/* Newest first: anonymous code comes and goes within an epoch. */
	for (size_t i = layout->count; i-- > 0;) {
		const struct mapping *mapping = &layout->mappings[i];

		if (address >= mapping->where.start && address < mapping->where.end &&
		    epoch >= mapping->first_epoch && epoch <= mapping->last_epoch)
			return mapping;
	}
	return NULL;
}

struct mapping *layout__next_module(const struct layout *layout, size_t *cursor)
{
	while (*cursor < layout->count) {
		struct mapping *mapping = &layout->mappings[(*cursor)++];

		if (mapping->module && !mapping->gone_ns)
			return mapping;
	}
	return NULL;
}
