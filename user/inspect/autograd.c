/* Walks autograd's graphs. There are some 700 classes of node, each with its saved tensors at
 * offsets of its own, so those are recognised by their form, within the size of the class.
 */
#include <pthread.h>

#include "inspect/memory.h"
#include "inspect/torch_internal.h"

/* Of edges and of saved variables: in one vector, and in all. */
#define MAX_ELEMENTS (1 << 20)
#define MAX_ALL_ELEMENTS (1 << 27)
#define MAX_CONTEXT_BYTES 384
#define PYTHON_HEADER 16
#define HOOKS_OBJECTS 3 /* after its vtable: the two hooks, and what the first returned */

/* torch::autograd::SavedVariable, which starts with its tensor. */
struct saved_layout {
	uint64_t flags, size;
};

struct saved_flags {
	uint8_t is_empty, is_inplace_on_view, is_original, is_leaf, is_output;
	uint64_t hooks;
};

struct node_layout {
	uint64_t edges, edge_size;
	struct saved_layout saved[2];
	size_t saved_count;
};

/* Nodes are held by std::shared_ptr until 2.13, and then have their own counts. A saved variable
 * lost a word in 2.5.
 */
static const struct node_layout shared_nodes = {
	56 + sizeof(pthread_mutex_t), 24, { { 56, 112 }, { 48, 104 } }, 2
};
static const struct node_layout counted_nodes = {
	48 + sizeof(pthread_mutex_t), 16, { { 40, 80 } }, 1
};

/* std::vector */
struct vector {
	uint64_t begin, end, limit;
};

struct walk {
	struct torch_heap *heap;
	struct memory *memory;
	const struct torch_visitor *visitor;
	struct addresses todo; /* nodes and tensors */
};

static const struct node_layout *layout_of(unsigned int kinds)
{
	return kinds & CLASS_COUNTED ? &counted_nodes : &shared_nodes;
}

static void add(struct walk *walk, uint64_t address, enum class_kind kind)
{
	unsigned int kinds = rtti__kinds(&walk->heap->rtti, address);

	if (!(kinds & kind) || (kinds & CLASS_COUNTED && !memory__u32(walk->memory, address + 8)))
		return;
	if (!table__put(&walk->heap->graph, address, walk->heap))
		addresses__add(&walk->todo, address);
}

static void visit_object(const struct walk *walk, uint64_t object)
{
	if (object)
		walk->visitor->object(walk->visitor->context, object, TORCH_LINK_SAVED);
}

/* False if there is no saved variable at @address, not even an empty one. */
static bool add_saved(struct walk *walk, uint64_t address, const struct saved_layout *layout)
{
	struct saved_flags flags;

	if (!memory__read(walk->memory, address + layout->flags, &flags, sizeof(flags)) ||
	    (flags.is_empty | flags.is_inplace_on_view | flags.is_original | flags.is_leaf |
	     flags.is_output) > 1)
		return false;
	if (flags.is_empty)
		return true;
	/* Offloading packs the tensor into an object. Checkpointing keeps inputs in its hooks. */
	if (rtti__kinds(&walk->heap->rtti, flags.hooks) & CLASS_PYTHON_HOOKS) {
		for (uint64_t i = HOOKS_OBJECTS; i; i--)
			visit_object(walk, memory__u64(walk->memory, flags.hooks + 8 * i));
		return true;
	}
	/* A node's own output is saved as a copy, since it points back at the node. */
	if (flags.hooks || flags.is_original != (!flags.is_output || flags.is_leaf))
		return false;
	add(walk, memory__u64(walk->memory, address), CLASS_TENSOR);
	return true;
}

static bool read_vector(struct walk *walk, uint64_t address, uint64_t size, struct vector *vector)
{
	return memory__read(walk->memory, address, vector, sizeof(*vector)) &&
	       vector->begin % 8 == 0 && vector->begin <= vector->end &&
	       vector->end <= vector->limit &&
	       vector->limit - vector->begin <= MAX_ELEMENTS * size &&
	       (vector->end - vector->begin) % size == 0 &&
	       (vector->limit - vector->begin) % size == 0;
}

static bool may_read_element(struct walk *walk, uint64_t address)
{
	if (++walk->heap->graph_elements <= MAX_ALL_ELEMENTS)
		return memory__peek(walk->memory, address);
	walk->heap->has_unread_node = true;
	return false;
}

/* Looks for saved variables, and for vectors of them, among the members in a stretch of an object.
 */
static void add_members(struct walk *walk, uint64_t start, uint64_t end,
			const struct node_layout *layout)
{
	for (size_t i = 0; i < layout->saved_count; i++) {
		const struct saved_layout *saved = &layout->saved[i];

		for (uint64_t member = start; member < end && end - member >= sizeof(struct vector);
		     member += 8) {
			struct vector vector;

			if (end - member >= saved->size)
				add_saved(walk, member, saved);
			if (!read_vector(walk, member, saved->size, &vector))
				continue;
			for (uint64_t at = vector.begin; at < vector.end; at += saved->size)
				if (!may_read_element(walk, at) || !add_saved(walk, at, saved))
					break;
		}
	}
}

/* The context of a custom function is a Python object, whose last member points at its node.
 * Returns where that is, or 0 if @object is not the context of @node.
 */
static uint64_t end_of_context(struct walk *walk, uint64_t object, uint64_t node)
{
	for (uint64_t offset = PYTHON_HEADER; offset < MAX_CONTEXT_BYTES; offset += 8)
		if (memory__u64(walk->memory, object + offset) == node)
			return object + offset;
	return 0;
}

/* Where a custom function's node has its context: after the edges from 2.13, and before that last,
 * or last but for two numbers.
 */
static uint64_t context_of(struct walk *walk, uint64_t node, unsigned int kinds)
{
	uint64_t end, last;

	if (kinds & CLASS_COUNTED)
		return memory__u64(walk->memory,
				   node + counted_nodes.edges + sizeof(struct vector));
	end = node + rtti__node_size(&walk->heap->rtti, node);
	last = memory__u64(walk->memory, end - 8);
	return end_of_context(walk, last, node) ? last : memory__u64(walk->memory, end - 24);
}

static void visit_node(struct walk *walk, uint64_t node, unsigned int kinds)
{
	const struct node_layout *layout = layout_of(kinds);
	uint64_t size = rtti__node_size(&walk->heap->rtti, node), last = node + size - 8;
	struct vector edges;

	if (!size) {
		walk->heap->has_unread_node = true;
		return;
	}
	if (read_vector(walk, node + layout->edges, layout->edge_size, &edges))
		for (uint64_t at = edges.begin; at < edges.end && may_read_element(walk, at);
		     at += layout->edge_size)
			add(walk, memory__u64(walk->memory, at), CLASS_NODE);
	if (kinds & CLASS_ACCUMULATE_GRAD) {
		add(walk, memory__u64(walk->memory, last), CLASS_TENSOR);
	} else if (kinds & CLASS_COPY_SLICES) {
		/* It wraps the node of an operation in place on a view. */
		add(walk, memory__u64(walk->memory, kinds & CLASS_COUNTED ? last : last - 8),
		    CLASS_NODE);
	} else if (kinds & CLASS_PYTHON_NODE) {
		uint64_t context = context_of(walk, node, kinds);
		uint64_t end = end_of_context(walk, context, node);

		add_members(walk, context + PYTHON_HEADER, end, layout);
		visit_object(walk, end ? context : 0);
	} else {
		add_members(walk, node + layout->edges + sizeof(edges), node + size, layout);
	}
}

static void add_graph_of(struct walk *walk, const struct tensor_impl *tensor)
{
	struct autograd_meta meta = autograd_meta__read(&walk->heap->rtti, tensor);

	add(walk, meta.grad_fn, CLASS_NODE);
	add(walk, meta.base, CLASS_TENSOR);
	add(walk, meta.grad, CLASS_TENSOR);
}

static void visit_saved_tensor(struct walk *walk, uint64_t address)
{
	struct tensor_impl tensor;

	if (!torch_heap__visit_tensor(walk->heap, address, TORCH_LINK_SAVED, walk->visitor,
				      &tensor))
		return;
	add_graph_of(walk, &tensor);
	if (!tensor.python_holds)
		visit_object(walk, tensor.object);
}

/* A grad_fn starts with its node. A context has it last, and until 2.13 does not keep it alive. */
static void add_node_of(struct walk *walk, uint64_t object)
{
	for (uint64_t offset = PYTHON_HEADER; offset < MAX_CONTEXT_BYTES; offset += 8) {
		uint64_t node = memory__u64(walk->memory, object + offset);
		unsigned int kinds = rtti__kinds(&walk->heap->rtti, node);

		if (offset == PYTHON_HEADER && kinds & CLASS_NODE) {
			add(walk, node, CLASS_NODE);
			return;
		}
		if (!(kinds & CLASS_PYTHON_NODE) || context_of(walk, node, kinds) != object)
			continue;
		if (kinds & CLASS_COUNTED)
			add(walk, node, CLASS_NODE);
		else
			add_members(walk, object + PYTHON_HEADER, object + offset, &shared_nodes);
		return;
	}
}

/* A SavedTensor, which keeps a checkpoint's input, starts with a saved variable's address. */
static void add_saved_of(struct walk *walk, uint64_t object)
{
	uint64_t address = memory__u64(walk->memory, object + PYTHON_HEADER);

	add_saved(walk, address, &counted_nodes.saved[0]);
	add_saved(walk, address, &shared_nodes.saved[1]);
}

void torch_heap__visit_graph(struct torch_heap *heap, uint64_t object,
			     const struct torch_visitor *visitor)
{
	struct walk walk = { .heap = heap, .memory = heap->rtti.memory, .visitor = visitor };
	uint64_t address = torch_object__unwrap(&heap->rtti, object, CLASS_TENSOR | CLASS_STORAGE);
	struct tensor_impl tensor;

	if (!address) {
		add_node_of(&walk, object);
		add_saved_of(&walk, object);
	} else if (tensor_impl__read(&heap->rtti, address, &tensor) != READ_NOTHING) {
		add_graph_of(&walk, &tensor);
	}
	while (walk.todo.count) {
		unsigned int kinds;

		address = walk.todo.items[--walk.todo.count];
		kinds = rtti__kinds(&heap->rtti, address);
		if (kinds & CLASS_NODE)
			visit_node(&walk, address, kinds);
		else
			visit_saved_tensor(&walk, address);
	}
	free(walk.todo.items);
}
