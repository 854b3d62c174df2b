#include "analysis/owners.h"

#include <stdlib.h>
#include <string.h>

#include "util/mem.h"

/* As in MindStudio Insight. Deeper levels count towards the last one shown. */
#define MAX_DEPTH 20

struct node {
	const struct pool *pool;
	const struct node *line[MAX_DEPTH]; /* from the root down to itself */
	size_t depth;			    /* 1 for a root */
	const char *path;
	struct tally tally;
};

static void add_share(struct keyed *nodes, struct intern *paths, const struct share *share)
{
	const char *owner = share->origin->owner, *end = owner;
	const struct node *parent = NULL;

	for (size_t depth = 1; end && depth <= MAX_DEPTH; depth++) {
		const char *path;
		struct node *node;

		end = strchr(end + (depth > 1), '@');
		path = intern__bytes(paths, owner, end ? (size_t)(end - owner) : strlen(owner), 1,
				     NULL);
		node = keyed__at(nodes, share->origin->pool->id, (uintptr_t)path, 0, sizeof(*node));
		if (!node->path) {
			*node = (struct node){ .pool = share->origin->pool,
					       .depth = depth,
					       .path = path };
			if (parent)
				memcpy(node->line, parent->line, sizeof(node->line));
			node->line[depth - 1] = node;
		}
		tally__merge(&node->tally, &share->tally);
		parent = node;
	}
}

static int compare_nodes(const void *left, const void *right)
{
	const struct node *a = *(void *const *)left, *b = *(void *const *)right;
	int order = compare_pools(a->pool, b->pool);

	for (size_t i = 0; !order && i < a->depth && i < b->depth; i++)
		order = ORDER(b->line[i]->tally.bytes, a->line[i]->tally.bytes) ?:
				strcmp(a->line[i]->path, b->line[i]->path);
	return order ?: ORDER(a->depth, b->depth);
}

static void show_node(const struct node *node, struct view *view)
{
	const char *level = strrchr(node->path, '@');
	char *indented =
		xasprintf("%*s%s", 2 * (int)(node->depth - 1), "", level ? level + 1 : node->path);

	view__pool(view, node->pool);
	show_tally(view, &node->tally);
	view__text(view, "owner", view->is_for_programs ? node->path : indented);
	free(indented);
}

void owners__show(const struct keyed *shares, struct view *view)
{
	struct keyed nodes = { 0 };
	struct intern paths = { 0 };

	for_each_item(const struct share, share, shares)
		add_share(&nodes, &paths, share);
	keyed__sort(&nodes, compare_nodes);
	view__table(view, "owners", "Owners at that time");
	for_each_item(const struct node, node, &nodes) {

		if (node->depth == 1)
			view__next_group(view);
		if (view__row(view))
			show_node(node, view);
	}
	keyed__clear(&nodes);
	intern__clear(&paths);
}
