/* A thread's descriptor (nptl/descr.h) lies at the top of its stack, is in a doubly linked list,
 * and gives the stack's address and size. Offsets and the lists' heads differ by version and by
 * CPU, so both are searched for.
 */
#include "inspect/host_stacks.h"

#include "util/mem.h"

#define LINK_BYTES 16
#define MAX_DESCRIPTOR_BYTES 2304
/* Thread-local variables follow the descriptor on aarch64. */
#define MAX_ABOVE_DESCRIPTOR (UINT64_C(1) << 20)
#define MAX_STACK_BYTES (UINT64_C(1) << 36)
#define MAX_STACKS 262144
#define MAX_DATA_BYTES (UINT64_C(4) << 20)

struct search {
	struct memory *memory;
	stack_visitor *visit;
	void *context;
	unsigned int stacks_left;
};

static bool visit_stack(const struct search *search, uint64_t node)
{
	for (uint64_t at = node + LINK_BYTES; at < node + MAX_DESCRIPTOR_BYTES; at += 8) {
		const uint64_t start = memory__u64(search->memory, at);
		const uint64_t size = start ? memory__u64(search->memory, at + 8) : 0;

		if ((start | size) % MEMORY_PAGE == 0 && start < node && size <= MAX_STACK_BYTES &&
		    start + size - at <= MAX_ABOVE_DESCRIPTOR) {
			search->visit(search->context, start, start + size);
			return true;
		}
	}
	return false;
}

static void search_data(struct search *search, const struct region *data)
{
	struct memory *memory = search->memory;

	for (uint64_t head = data->start; head < data->end; head += 8) {
		uint64_t previous = head, node = memory__u64(memory, head);

		while (node != head && node > MEMORY_PAGE && node % 16 == 0 &&
		       search->stacks_left && memory__u64(memory, node + 8) == previous &&
		       visit_stack(search, node)) {
			search->stacks_left--;
			previous = node;
			node = memory__u64(memory, node);
		}
	}
}

/* The lists moved from libpthread to the loader in 2.34. A static program has them itself. */
void thread_stacks__visit(struct memory *memory, stack_visitor *visit, void *context)
{
	struct search search = { memory, visit, context, MAX_STACKS };
	const struct region *loader =
		memory__find_file(memory, "ld-linux") ?: memory__find_file(memory, "ld-2.");
	const struct region *files[] = { memory__find_file(memory, "libpthread"),
					 loader ?: memory__find_file(memory, "") };
	size_t count;
	const struct region *regions = memory__regions(memory, &count);

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		for (const struct region *data = files[i]; data && data < regions + count; data++) {
			const bool is_bss =
				!loader && data > regions && data->kind == REGION_HEAP &&
				data[-1].inode == files[i]->inode && data[-1].end == data->start;

			if ((is_bss || (data->inode == files[i]->inode && data->is_writable)) &&
			    data->end - data->start <= MAX_DATA_BYTES)
				search_data(&search, data);
		}
	}
}
