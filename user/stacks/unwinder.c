#include "stacks/unwinder.h"

#include <stdlib.h>
#include <string.h>

#include "stacks/cfi.h"
#include "stacks/rule_table.h"
#include "stacks/symbols.h"
#include "target/module.h"
#include "target/sites.h"
#include "util/clock.h"
#include "util/mem.h"

#define PRELOAD_MAX_CODE_SIZE (256UL * 1024)
/* Such a file's names take long enough to load that a flood of raw stacks could overflow. */
#define LARGE_CODE_SIZE (16UL << 20)
#define PRELOAD_MAX_RULES 8192

struct page {
	uint64_t address;
	size_t word_count;
	__u64 *words;
};

/* The raw pages of the stack that one thread is sending, by rising address. */
struct dump {
	uint64_t id;
	struct page *pages;
	size_t count;
};

struct unwinder {
	struct unwinder_options options;
	struct table dumps;  /* by thread */
	struct table stacks; /* by BPF's id */
	struct table frames; /* by rule key, which covers address and epoch */
	size_t preloaded;
	uint64_t large_rule_ns;
};

struct unwinder *unwinder__new(const struct unwinder_options *options)
{
	struct unwinder *unwinder = xcalloc(1, sizeof(*unwinder));

	unwinder->options = *options;
	return unwinder;
}

static void free_dump(void *value)
{
	struct dump *dump = value;

	if (!dump)
		return;
	for (size_t i = 0; i < dump->count; i++)
		free(dump->pages[i].words);
	free(dump->pages);
	free(dump);
}

void unwinder__free(struct unwinder *unwinder)
{
	if (!unwinder)
		return;
	table__clear(&unwinder->dumps, free_dump);
	table__clear(&unwinder->stacks, NULL);
	table__clear(&unwinder->frames, free);
	free(unwinder);
}

static bool is_large(const struct mapping *mapping)
{
	return mapping && mapping->module && module__code_size(mapping->module) > LARGE_CODE_SIZE;
}

struct preload {
	struct unwinder *unwinder;
	const struct mapping *mapping;
};

static void preload_rule(void *context, uint64_t address)
{
	const struct preload *preload = context;
	struct unwinder *unwinder = preload->unwinder;
	const struct unwinder_options *options = &unwinder->options;

	if (unwinder->preloaded++ < PRELOAD_MAX_RULES)
		rule_table__add(options->rules, epoch_salt(options->salt, options->layout->epoch),
				address + preload->mapping->bias,
				rule_pack(cfi__rule_at(preload->mapping->module, address)));
}

static void preload_pass(struct unwinder *unwinder, bool probed_only)
{
	struct mapping *mapping;
	size_t cursor = 0;

	while ((mapping = layout__next_module(unwinder->options.layout, &cursor))) {
		struct preload preload = { unwinder, mapping };

		if (mapping->rules_preloaded || (probed_only && !mapping->is_probed) ||
		    unwinder->preloaded >= PRELOAD_MAX_RULES ||
		    module__code_size(mapping->module) > PRELOAD_MAX_CODE_SIZE)
			continue;
		mapping->rules_preloaded = true;
		sites__for_each_call_return(mapping->module, preload_rule, &preload);
	}
}

void unwinder__preload(struct unwinder *unwinder)
{
	const struct mapping *mapping;
	size_t cursor = 0;

	/* Every stack passes through the probed files, so they come first in the budget. */
	preload_pass(unwinder, true);
	preload_pass(unwinder, false);
	/* The first look-up in a file reads all its unwind tables. */
	while ((mapping = layout__next_module(unwinder->options.layout, &cursor)))
		if (is_large(mapping))
			cfi__rule_at(mapping->module,
				     mapping->where.start - mapping->bias +
					     (mapping->where.end - mapping->where.start) / 2);
}

void unwinder__add_page(struct unwinder *unwinder, const struct stack_page_record *record,
			size_t size)
{
	const size_t head_size = offsetof(struct stack_page_record, words);
	struct dump *dump;
	struct page page;

	if (size < head_size || size > sizeof(*record))
		return;
	dump = table__get(&unwinder->dumps, record->tid);
	if (!dump || dump->id != record->id) {
		dump = xcalloc(1, sizeof(*dump));
		dump->id = record->id;
		free_dump(table__put(&unwinder->dumps, record->tid, dump));
	}
	page.address = record->address;
	page.word_count = (size - head_size) / 8;
	page.words = xreallocarray(NULL, page.word_count, 8);
	memcpy(page.words, record->words, page.word_count * 8);
	dump->pages = array_grow(dump->pages, dump->count, sizeof(page));
	dump->pages[dump->count++] = page;
}

static __u64 read_dump(void *memory, __u64 address, __u64 sp)
{
	const struct dump *dump = memory;

	for (size_t i = 0; dump && address >= sp && i < dump->count; i++) {
		uint64_t index = (address - dump->pages[i].address) / 8;

		if (index < dump->pages[i].word_count)
			return dump->pages[i].words[index];
	}
	return 0;
}

static const struct mapping *find_mapping(struct unwinder *unwinder,
					  const struct stack_record *stack, uint64_t address)
{
	const struct unwinder_options *options = &unwinder->options;
	const struct mapping *mapping = layout__find(options->layout, address, stack->epoch);

	if (mapping || options->layout->read_ns > stack->time_ns)
		return mapping;
	options->reread_layout(options->context);
	return layout__find(options->layout, address, stack->epoch);
}

static uint64_t learn_rule(struct unwinder *unwinder, const struct stack_record *stack, uint64_t pc)
{
	const struct unwinder_options *options = &unwinder->options;
	uint64_t salt = epoch_salt(options->salt, stack->epoch);
	uint64_t packed = rule_table__find(options->rules, salt, pc);
	struct unwind_rule rule = { .kind = UNWIND_NOT_CODE };
	const struct mapping *mapping;

	if (packed)
		return packed;
	mapping = find_mapping(unwinder, stack, pc - 1);
	if (mapping && mapping->module)
		rule = cfi__rule_at(mapping->module, pc - mapping->bias);
	else if (mapping)
		rule.kind = UNWIND_UNSUPPORTED;
	if (is_large(mapping))
		unwinder->large_rule_ns = now_ns();
	packed = rule_pack(rule);
	rule_table__add(options->rules, salt, pc, packed);
	return packed;
}

/* Carries on where BPF stopped. */
static enum walk_status finish_walk(struct unwinder *unwinder, struct stack_record *stack,
				    struct dump *dump)
{
	uint64_t mask = unwinder->options.code_address_mask;
	struct unwind_cursor *at = &stack->cursor;
	enum walk_status status = WALK_RUNNING;

	while (status == WALK_RUNNING) {
		uint64_t rule;

		at->pc &= mask;
		if (at->pc == stack->trampoline)
			at->pc = unwind_unhijack(stack, at->sp) & mask;
		if (!at->pc || stack->depth >= MAX_FRAMES)
			return WALK_TRUNCATED;
		rule = learn_rule(unwinder, stack, at->pc);
		if (rule_kind(rule) == UNWIND_NOT_CODE)
			return WALK_TRUNCATED;
		stack->frames[stack->depth++] = at->pc;
		status = unwind_step(at, rule, read_dump, dump);
	}
	return status;
}

/* Fills @frames with the calls that were inlined at @location, and then the function itself. */
static void list_frames(struct catalog *catalog, struct frame frame,
			const struct source_location *location, const struct frame **frames)
{
	const char *function = location->function;

	/* What is inlined into an allocator is no caller of it. */
	frame.function = function;
	for (bool is_plumbing = location->call && catalog__frame(catalog, &frame)->is_plumbing;
	     location; location = location->call) {
		frame.function = location->inlined ?: function;
		frame.file = location->file;
		frame.line = location->line;
		if (!is_plumbing || !location->call)
			*frames++ = catalog__frame(catalog, &frame);
	}
}

/* The frames at one address, innermost first, and then NULL. */
static const struct frame *const *name_frames(struct unwinder *unwinder,
					      const struct stack_record *stack, uint32_t index)
{
	/* A return address may already belong to the next line, or the next function. */
	uint64_t pc = stack->frames[index], inside = index ? pc - 1 : pc;
	uint64_t key = rule_key(epoch_salt(unwinder->options.salt, stack->epoch), pc * 2 + !index);
	const struct frame **named = table__get(&unwinder->frames, key);
	const struct source_location *location = &(const struct source_location){ 0 };
	struct frame frame = { .offset = pc };
	const struct mapping *mapping;
	size_t count = 2;

	if (named)
		return named;
	mapping = find_mapping(unwinder, stack, inside);
	if (mapping && mapping->module) {
		location = symbols__locate(mapping->module, inside - mapping->bias);
		frame = (struct frame){ .module = mapping->where.path,
					.offset = pc - mapping->bias };
	}
	for (const struct source_location *at = location->call; at; at = at->call)
		count++;
	named = xcalloc(count, sizeof(void *));
	list_frames(unwinder->options.catalog, frame, location, named);
	table__put(&unwinder->frames, key, named);
	return named;
}

size_t unwinder__finish(struct unwinder *unwinder, const struct stack_record *record, size_t size,
			struct stack_record *stack)
{
	const size_t head_size = offsetof(struct stack_record, frames);

	if (size < head_size || size > sizeof(*stack) || record->depth != (size - head_size) / 8)
		return 0;
	memcpy(stack, record, size);
	if (stack->status == WALK_NEEDS_RULE) {
		struct dump *dump = table__take(&unwinder->dumps, stack->tid);

		stack->status =
			finish_walk(unwinder, stack, dump && dump->id == stack->id ? dump : NULL);
		free_dump(dump);
	}
	return head_size + stack->depth * sizeof(*stack->frames);
}

uint64_t unwinder__large_rule_ns(const struct unwinder *unwinder)
{
	return unwinder->large_rule_ns;
}

void unwinder__add_stack(struct unwinder *unwinder, const struct stack_record *record, size_t size)
{
	const struct frame *frames[MAX_FRAMES * (MAX_INLINED + 1)];
	struct stack_record stack;
	struct stack whole;

	if (!unwinder__finish(unwinder, record, size, &stack))
		return;
	whole = (struct stack){ frames, .truncated = stack.status != WALK_COMPLETE };
	for (uint32_t i = stack.frames[0] == NO_FRAME; i < stack.depth; i++)
		for (const struct frame *const *at = name_frames(unwinder, &stack, i); *at; at++)
			frames[whole.native_count++] = *at;
	table__put(&unwinder->stacks, stack.id,
		   catalog__stack(unwinder->options.catalog, &whole, NULL));
}

void unwinder__define(struct unwinder *unwinder, uint64_t id, const struct stack *stack)
{
	table__put(&unwinder->stacks, id, (void *)stack);
}

const struct stack *unwinder__take(struct unwinder *unwinder, uint64_t id)
{
	return id & STACK_ID_ONCE ? table__take(&unwinder->stacks, id) :
				    table__get(&unwinder->stacks, id);
}
