/* A provider is a table of functions to probe. BPF gets each row's operands and success test as
 * data; `describe` says what a record of the row means. A new allocator needs no BPF code.
 */
#pragma once

#include "maps.h"
#include "model/operation.h"

enum return_mode {
	RETURN_NONE,
	/* Plain probes on its returns, and on those of the functions that it jumps to. One that
	 * does nothing but jump gets none: the layer below gives the result.
	 */
	RETURN_SITES,
	RETURN_ALL_SITES, /* even then, since nothing is below it */
};

/* Rows of one provider and family are layers of the same request. */
struct probe_family {
	enum action action;
	struct keyspace *keyspace; /* NULL if its calls name no block */
	enum success_test success;
	const struct type *type; /* the event type where no better is known */
	uint8_t operation_flags;
};

/* For functions that return 0 on success. */
#define STATUS_FAMILY(action, keyspace, type, flags)                       \
	{                                                                  \
		ACTION_##action, &(keyspace), SUCCESS_IF_ZERO, type, flags \
	}

struct call_reader;
struct locator;

/* A record as a row's own code sees it. */
struct call {
	const struct probe_row *row;
	enum record_kind kind;
	int code;
	bool unsampled;
	const __u64 *operands;
	/* Zeroes follow what was sent, as far as the row's reads reach; then comes a NUL. */
	const void *payload;
};

#define MAX_LOCATED 8

struct probe_row {
	const char *symbol; /* "provider:name" for a USDT probe */
	const struct probe_family *family;
	uint8_t layer; /* larger is further down */
	enum return_mode mode;
	struct operand_spec operands[OPERAND_COUNT];
	/* Gets @op with address, key and size already taken from the operands. May be NULL. */
	void (*describe)(const __u64 *operands, struct operation *op);
	const char *name;	/* for events, if not the symbol */
	const char *unless;	/* leave this row out of a file that defines that symbol */
	const char *beside;	/* and out of one that does not define this */
	uint8_t flags;		/* enum row_flag; those that follow from the action are added */
	enum sampling sampling; /* if its keyspace is sampled at all */
	uint8_t variant;	/* for `take`, to tell apart the rows that share it */
	const struct read_spec *reads; /* ended by one of size 0; may be NULL */
	/* For a call that is not exactly one operation: it applies them itself. May be NULL. */
	void (*take)(struct call_reader *reader, const struct call *call, struct operation *op);
	/* For a function with no symbol, when `symbol` is data that leads to it. Returns how many
	 * link-time addresses it found.
	 */
	size_t (*locate)(struct locator *locator, uint64_t symbol, uint64_t found[MAX_LOCATED]);
};

/* A pool that announces its blocks to a profiler's interface, under a name of its own. */
struct pool_domain {
	const char *name;
	const struct type *type;
	struct keyspace *keyspace;
	/* It registers its reserved bytes as a "heap" at every call, and never unregisters. */
	bool heap_is_gauge;
	uint64_t key_bits; /* set in its blocks' keys, where domains share a keyspace */
};

enum retry {
	RETRY_NONE,
	RETRY_SEEN,   /* it asks again, and gets memory or gives up in sight of the probes */
	RETRY_UNSEEN, /* it may also make do with what it has, which no probe shows */
};

/* Several providers may share a name, as routes to the same information. */
struct provider {
	const char *name;
	const struct probe_row *rows;
	size_t row_count;
	const char *summary; /* what it traces, for --help; only the first of a name has one */
	bool is_accelerator;
	bool is_busy;	 /* it may be called all the time, so the default budget can pause it */
	bool on_request; /* `auto` leaves it out, unless it is added to a process */
	const struct driver *driver;  /* if it is one that keeps totals for each device */
	const struct provider *needs; /* `auto` leaves it out of a process without that one */
	/* NULL-terminated. It comes and goes with any of these, and is not listed as a provider. */
	const struct provider *const *serves;
	/* Its types of memory and of event. Both lists end in NULL, and may be NULL. */
	const struct type *const *types;
	const char *const *plumbing; /* patterns for the libraries and functions that it runs in */
	const struct pool_domain *domains; /* ended by one without a name; may be NULL */
	bool hears_domains;		   /* it reports the blocks of every provider's domains */
	/* What its pool does when @op, a request to the layer below, has failed. May be NULL. */
	enum retry (*retries)(const struct call_reader *reader, const struct operation *op);
	/* Called at the attach, and again when the process first uses a device. May be NULL. */
	void (*note_environment)(struct call_reader *reader, char *const *environment);
	/* A library that exports this is also searched through its debug file. One provider has it.
	 */
	const char *debug_files_of;
	const struct provider *hidden_by; /* whose calls hide its rows, as its own do; or NULL */
	/* Why its probes may see nothing while memory grows, if there is a known cause. */
	const char *silence_hint;
	const char *route;
	const struct provider *better_route; /* takes its place in a process that has both */
	const char *advice;		     /* what the route lacks, and how to get that */
	const char *advice_taken; /* a file whose presence makes the advice needless, or NULL */
};

#define TYPES(...) ((const struct type *const[]){ __VA_ARGS__, NULL })
#define DOMAINS(...) ((const struct pool_domain[]){ __VA_ARGS__, { 0 } })
#define PLUMBING(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* Operands, for the tables. Arguments count from 0. */
/* clang-format off */
#define NO_OPERAND { SOURCE_NONE, LOAD_NEVER, 0, 0 }
#define ARG(n) { SOURCE_ARG0 + (n), LOAD_NEVER, 0, 0 }
#define RESULT { SOURCE_RETURN, LOAD_NEVER, 0, 0 }
#define RESULT_SLOT { SOURCE_RESULT_SLOT, LOAD_NEVER, 0, 0 }
#define RESULT_FIELD(offset) { SOURCE_RESULT_SLOT, LOAD_AT_RETURN, (offset), 0 }
#define IN(n, offset) { SOURCE_ARG0 + (n), LOAD_AT_ENTRY, (offset), 0 }
#define FIELD(n, offset) { SOURCE_ARG0 + (n), LOAD_AT_RETURN, (offset), 0 }
#define OUT(n) FIELD(n, 0)

/* Reads, into a member of a payload structure. A start is a word: one of the three below. */
#define FROM_ARG(n) (SOURCE_ARG0 + (n))
#define FROM_OPERAND(n) (WORD_OPERANDS + (n))
#define FROM_MEMBER(type, member) (WORD_PAYLOAD + offsetof(type, member) / 8)
#define INTO(type, member) .to = offsetof(type, member), .size = sizeof(((type *)0)->member)
#define COPY_WORD(from, type, member) { READ_WORD, 0, from, INTO(type, member) }
#define COPY_BYTES(from, offset, type, member) { READ_BYTES, 0, from, 0, offset, INTO(type, member) }
#define COPY_TEXT(from, type, member) { READ_TEXT, 0, from, INTO(type, member) }
#define COPY_ARRAY(from, count, type, member) \
	{ READ_ARRAY, sizeof(((type *)0)->member[0]), from, count, INTO(type, member) }
#define COPY_VECTOR(from, type, member) { READ_VECTOR, 0, from, (from) + 1, INTO(type, member) }
#define CLEAR(type, member) COPY_BYTES(SOURCE_NONE, 0, type, member)
/* Where a layout varies: one address, then another in its place if the word @tested says so. */
#define POINT(from, offset, type, member) { READ_WORD, 0, from, 0, offset, INTO(type, member) }
#define POINT_IF(tested, relation, constant, from, offset, type, member) \
	{ READ_WORD_IF_##relation, 0, from, tested, offset, INTO(type, member), .value = (constant) }
#define FIND_NODE(root, key, type, member) { READ_MAP_NODE, 0, root, INTO(type, member), .value = (key) }
#define READS(...) ((const struct read_spec[]){ __VA_ARGS__, { 0 } })
/* clang-format on */
