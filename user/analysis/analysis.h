/* One question of `report`: it listens to the trace, and then shows its tables. */
#pragma once

#include "analysis/tally.h"
#include "formats/view.h"

/* The first step sets things up. */
#define FIRST_JUDGED_STEP 2

/* What the user asked for. */
struct question {
	struct moment at;
	const char *mark; /* NULL for no check between marks */
	uint64_t mark_index;
	uint64_t idle_ticks;
	bool wants_hosts; /* and nothing else */
	bool has_watch, has_task, has_stream;
	uint64_t watch, task, stream;
};

/* Embed it as the first member. */
struct analysis {
	struct listener listener;
	void (*show)(struct analysis *self, struct view *view);
	void (*clear)(struct analysis *self); /* all but itself, which the caller frees */
	const struct question *question;
	const struct read_totals *totals;
	bool has_found_leak; /* after show() */
};

/* The caller then sets `question` and `totals`. */
struct analysis *coverage__new(void);
struct analysis *usage__new(void);
struct analysis *driver_books__new(void);
struct analysis *hosts__new(void);
struct analysis *leaks__new(void);
struct analysis *fluctuation__new(void);
struct analysis *inefficiency__new(void);
struct analysis *oom__new(void);
struct analysis *queues__new(void);
struct analysis *adump__new(void);
struct analysis *watch__new(void);

/* Shows @key of @attrs, or null. */
void show_attr(struct view *view, const char *heading, enum cell_kind kind,
	       const struct saved_attrs *attrs, const char *key);
void show_pid(struct view *view, const struct saved_process *process);
/* `bytes`, `error_bytes` and `blocks`. */
void show_tally(struct view *view, const struct tally *tally);
/* Whether msMemScope's rules for PyTorch's pool apply to @type. */
bool is_tensor_pool(const char *type);
/* Equal for what reads the same, whichever trace, host or directory it comes from. */
uint64_t text_key(struct intern *shared, const char *text);
uint64_t stack_key(struct intern *shared, const struct saved_stack *stack);

/* Blocks of one process and site that one rule has picked out. */
struct finding {
	const struct saved_process *process;
	const struct saved_site *site;
	uint64_t tag; /* the rule's own, such as a step */
	struct tally tally;
	uint64_t start_ns, address; /* of the first block */
	uint64_t kernel_index;	    /* launches before that one; 0 if none */
};

struct finding *findings__add(struct keyed *findings, const struct saved_block *block,
			      uint64_t tag);
/* Largest first. */
void findings__sort(struct keyed *findings);
/* Ends the row. */
void finding__show(const struct finding *finding, struct view *view);

/* An event that outlives its callback. */
struct kept_event {
	struct saved_event event; /* its `block` is the next member, or NULL */
	struct saved_block block;
	struct attr attrs[];
};

/* All zeroes is empty. */
struct kept_events {
	struct kept_event **items;
	size_t count;
	struct intern texts;
};

struct saved_event *kept_events__add(struct kept_events *kept, const struct saved_event *event);
void kept_events__clear(struct kept_events *kept);
