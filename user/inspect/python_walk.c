#include "inspect/python_walk.h"

#include <stdlib.h>
#include <unistd.h>

#include "util/mem.h"

#define MAX_NODES (1U << 30)
#define MAX_NODE_BYTES ((UINT64_C(1) << 40) - 1)
#define CAREFUL_TRIES 32
#define HASTY_TRIES 4
#define MANY_EDGES 65536
#define MAX_PAUSES 64
#define PAUSE_US 500
#define FEW_EDGES 8
#define MAX_CODE_DEPTH 24

/* One look at one node. */
struct visit {
	struct python_walk *walk;
	uint32_t node, digest;
	uint64_t edge_count;
	bool is_first;
	/* For a later look: all that it refers to, if wanted, and what of that has not been seen.
	 */
	struct address_set *targets;
	struct waiting_edges news;
};

struct python_walk *python_walk__new(struct python_heap *heap)
{
	struct python_walk *walk = xcalloc(1, sizeof(*walk));

	walk->heap = heap;
	walk->nodes = xcalloc(1, sizeof(*walk->nodes));
	walk->nodes[0].role = ROLE_NONE;
	walk->count = walk->expanded = 1;
	return walk;
}

void python_walk__free(struct python_walk *walk)
{
	if (!walk)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(walk->waiting); i++)
		free(walk->waiting[i].items);
	address_set__clear(&walk->seen);
	address_set__clear(&walk->dropped);
	address_set__clear(&walk->claimed);
	free(walk->nodes);
	free(walk);
}

static bool is_object(const struct node *node)
{
	return node->role < ROLE_THREAD;
}

const struct python_type *python_walk__seen_type(const struct python_walk *walk, uint32_t node)
{
	const struct node *at = &walk->nodes[node];

	return is_object(at) ? walk->heap->types[at->type] : NULL;
}

const struct python_type *python_walk__type(const struct python_walk *walk, uint32_t node)
{
	return walk->nodes[node].is_gone ? NULL : python_walk__seen_type(walk, node);
}

/* Code never changes, so it counts as one object with its constants and names. Those are most of
 * the objects in a process that has imported PyTorch.
 */
static bool is_one_piece(const struct python_type *type)
{
	return type->is_leaf || type->form == FORM_CODE;
}

static bool has_references(const struct python_walk *walk, const struct node *node)
{
	if (node->is_gone || node->role == ROLE_NONE || node->role == ROLE_PART)
		return false;
	return node->role == ROLE_THREAD || !is_one_piece(walk->heap->types[node->type]);
}

struct piece {
	struct python_walk *walk;
	unsigned int depth;
};

static void absorb(struct glance *whole, struct edge edge)
{
	struct piece *piece = whole->context;
	struct glance glance = { whole->heap, absorb, .context = piece };
	const struct python_type *type;

	if (piece->depth == MAX_CODE_DEPTH || address_set__has(&piece->walk->seen, edge.target))
		return;
	type = python_heap__type_of(glance.heap, edge.target);
	if (!type || !(is_one_piece(type) || type->form == FORM_TUPLE || type->form == FORM_SET))
		return;
	address_set__add(&piece->walk->seen, edge.target);
	if (python_heap__is_shared(glance.heap, edge.target, type))
		return;
	piece->depth++;
	glance__object(&glance, edge.target, type, ROLE_PLAIN);
	piece->depth--;
	whole->bytes += glance.bytes;
}

static void enqueue(struct waiting_edges *queue, uint32_t parent, struct edge edge)
{
	queue->items = array_grow(queue->items, queue->count, sizeof(*queue->items));
	queue->items[queue->count++] = (struct waiting_edge){ edge, parent };
}

static void tell_of_tensor(struct python_walk *walk, uint32_t node)
{
	const struct python_type *type = python_walk__type(walk, node);

	if (walk->meet_tensor && type &&
	    (type->form == FORM_TENSOR || type->form == FORM_GRAPH_NODE))
		walk->meet_tensor(walk->context, node);
}

uint32_t python_walk__add(struct python_walk *walk, uint32_t parent, struct edge edge)
{
	struct node node = { .address = edge.target,
			     .parent = parent,
			     .step = edge.step,
			     .role = edge.role,
			     .sibling = walk->nodes[parent].first_child };
	const struct python_type *type;

	if (walk->count == MAX_NODES || walk->nodes[parent].is_gone)
		return NO_NODE;
	if (is_object(&node)) {
		struct piece piece = { .walk = walk };
		struct glance glance = { walk->heap, absorb, .context = &piece };

		if (address_set__has(&walk->seen, edge.target) ||
		    !(type = python_heap__type_of(walk->heap, edge.target)))
			return NO_NODE;
		/* A tensor that is a key, as in an optimizer's state, is there to look up by. */
		if (edge.role == ROLE_KEY && type->form == FORM_TENSOR) {
			edge.role = ROLE_PLAIN;
			enqueue(&walk->waiting[TAKE_LAST], parent, edge);
			return NO_NODE;
		}
		address_set__add(&walk->seen, edge.target);
		if (python_heap__is_shared(walk->heap, edge.target, type))
			return NO_NODE;
		/* Its page is at hand now, and may not be later. */
		if (is_one_piece(type) || edge.role == ROLE_PART)
			glance__object(&glance, edge.target, type, edge.role);
		node.type = type->id & 0xffffff;
		node.bytes = glance.bytes & MAX_NODE_BYTES;
	}
	walk->nodes = array_grow(walk->nodes, walk->count, sizeof(node));
	walk->nodes[walk->count] = node;
	walk->nodes[parent].first_child = walk->count;
	tell_of_tensor(walk, walk->count++);
	return walk->count - 1;
}

uint32_t python_walk__add_group(struct python_walk *walk, const char *name)
{
	const struct step *step = paths__step(walk->heap->paths, STEP_PLAIN, "%s", name);
	const uint32_t node =
		python_walk__add(walk, NO_NODE, (struct edge){ 0, step->id, .role = ROLE_NONE });

	walk->nodes[node].origin = ORIGIN_STANDARD;
	return node;
}

void python_walk__offer(struct python_walk *walk, uint32_t parent, struct edge edge)
{
	struct waiting_edges *queue = &walk->waiting[edge.urgency];

	if (edge.urgency == TAKE_NOW)
		python_walk__add(walk, parent, edge);
	else if (!queue->count || queue->items[queue->count - 1].edge.target != edge.target)
		enqueue(queue, parent, edge);
}

static void visit_edge(struct glance *glance, struct edge edge)
{
	struct visit *visit = glance->context;
	struct python_walk *walk = visit->walk;
	const bool is_seen = address_set__has(&walk->seen, edge.target);
	enum urgency by_name;

	visit->digest += (uint32_t)((edge.target + edge.step) * 0x9e3779b97f4a7c15ULL >> 32) ^
			 (uint32_t)edge.target;
	visit->edge_count++;
	if (is_seen && visit->is_first)
		return;
	if (visit->node < walk->unheld)
		address_set__add(&walk->claimed, edge.target);
	by_name = walk->heap->paths->steps[edge.step]->urgency;
	if (by_name > edge.urgency)
		edge.urgency = (uint8_t)by_name;
	if (visit->targets && !address_set__add(visit->targets, edge.target) && is_seen)
		return;
	if (visit->is_first)
		python_walk__offer(walk, visit->node, edge);
	/* By the time a late reference is taken, its target may have been dropped elsewhere. */
	if (!visit->is_first && (!is_seen || edge.urgency == TAKE_LATE))
		enqueue(&visit->news, visit->node, edge);
}

static void glance_at_node(struct python_walk *walk, struct glance *glance, struct node node)
{
	if (node.role == ROLE_THREAD)
		glance__thread(glance, node.address, node.origin, walk->standard_library);
	else
		glance__object(glance, node.address, walk->heap->types[node.type], node.role);
}

/* False if the node's references changed under the reader. */
static bool look_at(struct visit *visit, bool is_careful)
{
	struct python_walk *walk = visit->walk;
	struct glance glance = { walk->heap, visit_edge, visit, .is_careful = is_careful };

	visit->digest = 0;
	visit->edge_count = 0;
	visit->news.count = 0;
	glance_at_node(walk, &glance, walk->nodes[visit->node]);
	if (visit->is_first || !glance.is_torn)
		walk->nodes[visit->node].bytes = glance.bytes & MAX_NODE_BYTES;
	return !glance.is_torn;
}

/* What a module or a class defines is as good as constant, and there is very much of it. */
static bool is_definition(const struct python_walk *walk, uint32_t node)
{
	const struct python_type *type = python_walk__type(walk, node);
	const struct python_type *owner = python_walk__type(walk, walk->nodes[node].parent);

	return type && (type->form == FORM_FUNCTION || type->form == FORM_DESCRIPTOR) && owner &&
	       (owner->form == FORM_MODULE || owner->form == FORM_TYPE);
}

static void expand(struct python_walk *walk)
{
	for (; walk->expanded < walk->count; walk->expanded++) {
		struct visit visit = { walk, walk->expanded, .is_first = true };

		if (has_references(walk, &walk->nodes[visit.node])) {
			look_at(&visit, false);
			walk->nodes[visit.node].digest = visit.digest;
		}
	}
}

/* A local variable is taken alone. Other references are taken together, so the shortest wins. */
static bool take_waiting(struct python_walk *walk, enum urgency urgency)
{
	struct waiting_edges *queue = &walk->waiting[urgency];
	const size_t end = urgency == TAKE_IN_TURN ? queue->taken + 1 : queue->count;

	if (queue->taken == queue->count)
		return false;
	for (; queue->taken < end; queue->taken++)
		python_walk__add(walk, queue->items[queue->taken].parent,
				 queue->items[queue->taken].edge);
	if (queue->taken == queue->count) {
		free(queue->items);
		*queue = (struct waiting_edges){ 0 };
	}
	return true;
}

void python_walk__settle(struct python_walk *walk, enum urgency least)
{
	expand(walk);
	for (enum urgency urgency = TAKE_IN_TURN; urgency <= least;) {
		urgency = take_waiting(walk, urgency) ? TAKE_IN_TURN : urgency + 1;
		expand(walk);
	}
}

/* Leaves all that is under @top free to be reached by another path. */
static void drop(struct python_walk *walk, uint32_t top)
{
	struct node *nodes = walk->nodes;

	for (uint32_t at = top;;) {
		const bool was_gone = nodes[at].is_gone;

		if (!was_gone && is_object(&nodes[at])) {
			address_set__remove(&walk->seen, nodes[at].address);
			address_set__add(&walk->dropped, nodes[at].address);
		}
		nodes[at].is_gone = true;
		if (!was_gone && nodes[at].first_child) {
			at = nodes[at].first_child;
			continue;
		}
		while (at != top && !nodes[at].sibling)
			at = nodes[at].parent;
		if (at == top)
			return;
		at = nodes[at].sibling;
	}
}

static bool is_still_there(struct python_walk *walk, uint32_t node)
{
	const struct python_type *type = python_walk__type(walk, node);

	return !type || python_heap__type_of(walk->heap, walk->nodes[node].address) == type;
}

/* Reads a node afresh until its table holds still. A busy queue's never does, and need not. */
static bool look_carefully(struct visit *visit)
{
	struct python_walk *walk = visit->walk;
	const struct python_type *type = python_walk__type(walk, visit->node);

	for (int i = 0; i < (visit->edge_count > MANY_EDGES ? HASTY_TRIES : CAREFUL_TRIES); i++) {
		/* The thread that is moving the table may be waiting for a CPU. */
		if (i >= HASTY_TRIES && walk->pauses++ < MAX_PAUSES)
			usleep(PAUSE_US);
		/* One reading can miss a member of a list that is being shifted, so there all
		 * count. */
		if (!type || type->form != FORM_LIST)
			address_set__clear(visit->targets);
		memory__renew(walk->heap->memory);
		if (look_at(visit, true) || (type && type->form == FORM_DEQUE))
			return true;
	}
	return false;
}

/* A variable that is bound anew all the time, as in `total = total + loss`, never has the same
 * value at two looks. So the value that the second look found, and read at once, is believed.
 */
static bool is_believed(const struct python_walk *walk, uint32_t node)
{
	const struct node *at = &walk->nodes[node];

	return walk->confirmed && node >= walk->confirmed && at->parent < walk->confirmed &&
	       at->parent && at->step != MEMBER_STEP && walk->nodes[at->parent].step != MEMBER_STEP;
}

/* Drops the unconfirmed children that a node no longer has. */
static void reconcile(struct visit *visit)
{
	struct python_walk *walk = visit->walk;
	const struct node *parent = &walk->nodes[walk->nodes[visit->node].parent];
	struct address_set targets = { 0 };
	bool is_whole;

	visit->targets = &targets;
	/* A busy container has thousands of small new members, each not worth a system call. */
	is_whole = look_at(visit, false) && visit->edge_count <= FEW_EDGES && parent->has_changed &&
		   walk->nodes[visit->node].step == MEMBER_STEP;
	is_whole = is_whole || look_carefully(visit);
	for (uint32_t at = walk->nodes[visit->node].first_child; at && at >= walk->confirmed;
	     at = walk->nodes[at].sibling) {
		const bool has_left = is_whole && walk->nodes[at].role != ROLE_KEPT &&
				      !address_set__has(&targets, walk->nodes[at].address);

		if (!is_believed(walk, at) && (has_left || !is_still_there(walk, at)))
			drop(walk, at);
	}
	address_set__clear(&targets);
	walk->nodes[visit->node].digest = visit->digest;
	walk->nodes[visit->node].has_changed = true;
}

static void look_again(struct python_walk *walk, uint32_t node, bool may_add)
{
	struct visit visit = { .walk = walk, .node = node };

	if (!has_references(walk, &walk->nodes[node]) || is_definition(walk, node) ||
	    is_believed(walk, node))
		return;
	if (!is_still_there(walk, node)) {
		drop(walk, node);
		return;
	}
	if (!look_at(&visit, false) || visit.digest != walk->nodes[node].digest)
		reconcile(&visit);
	/* A new tensor often has the address of the one that it replaced. */
	if (may_add &&
	    (walk->nodes[node].has_changed || walk->nodes[walk->nodes[node].parent].has_changed))
		tell_of_tensor(walk, node);
	for (size_t i = 0; may_add && i < visit.news.count; i++)
		python_walk__offer(walk, node, visit.news.items[i].edge);
	free(visit.news.items);
	python_walk__settle(walk, TAKE_IN_TURN);
	memory__relax(walk->heap->memory);
}

static bool is_in_busy_container(const struct python_walk *walk, uint32_t node)
{
	const struct node *at = &walk->nodes[node];

	return at->step == MEMBER_STEP && walk->nodes[at->parent].has_changed;
}

/* Looks again at the nodes that have changed, and at all from @first on. Returns the first new one.
 */
static uint32_t look_from(struct python_walk *walk, uint32_t first, bool may_add)
{
	const uint32_t count = walk->count;

	memory__forget(walk->heap->memory);
	for (uint32_t node = 1; node < count; node++)
		if (node >= first || walk->nodes[node].has_changed ||
		    (walk->unheld && is_in_busy_container(walk, node)))
			look_again(walk, node, may_add);
	python_walk__settle(walk, TAKE_LAST);
	return count;
}

/* Twice, since a holder may have had its turn before another let go of what it had wrongly taken.
 */
void python_walk__revise(struct python_walk *walk)
{
	walk->confirmed = look_from(walk, look_from(walk, 1, true), true);
}

void python_walk__confirm(struct python_walk *walk, uint32_t unheld)
{
	walk->unheld = unheld;
	look_from(walk, walk->confirmed, false);
	/* A holder that was found late may have been read as its predecessor at that address. */
	for (uint32_t at = walk->nodes[unheld].first_child; at; at = walk->nodes[at].sibling)
		if (address_set__has(&walk->claimed, walk->nodes[at].address))
			drop(walk, at);
}

bool python_walk__is_variable(const struct python_walk *walk, uint32_t node)
{
	const struct node *at = &walk->nodes[node];

	return at->step != MEMBER_STEP && at->step != NO_STEP &&
	       has_references(walk, &walk->nodes[at->parent]);
}

uint64_t python_walk__successor(struct python_walk *walk, uint32_t node)
{
	const struct node at = walk->nodes[node];
	struct edge wanted = { .step = at.step };
	struct glance glance = { walk->heap, glance__match_step, .context = &wanted };

	if (is_still_there(walk, node) || !python_walk__is_variable(walk, node))
		return at.address;
	memory__forget(walk->heap->memory);
	if (is_still_there(walk, at.parent))
		glance_at_node(walk, &glance, walk->nodes[at.parent]);
	return wanted.target == at.address || address_set__add(&walk->seen, wanted.target) ?
		       wanted.target :
		       0;
}
