/* A provider is a table of functions to probe. BPF gets each row's operands and success test as
 * data; `describe` says what a record of the row means. A new allocator needs no BPF code.
 */
#pragma once

#include "maps.h"
#include "model/operation.h"

enum return_mode {
	RETURN_NONE,
	RETURN_SITES, /* plain probes on the return instructions: safe under any unwinding */
	/* Cheaper on x86_64, but an exception through it aborts the target. The table must say why
	 * none can come, and plan.c still falls back to return sites at any sign of risk.
	 */
	RETURN_URETPROBE,
};

/* Rows of one provider and family are layers of the same request. */
struct probe_family {
	enum action action;
	enum keyspace keyspace;
	enum success_test success;
	const char *type; /* the event type where no better is known */
	uint8_t operation_flags;
};

struct probe_row {
	const char *symbol;
	const struct probe_family *family;
	uint8_t layer; /* larger is further down */
	enum return_mode mode;
	struct operand_spec operands[OPERAND_COUNT];
	/* Gets @op with address, key and size already taken from the operands. May be NULL. */
	void (*describe)(const __u64 *operands, struct operation *op);
	const char *name;   /* for events, if not the symbol */
	const char *unless; /* leave this row out of a file that defines that symbol */
	uint8_t flags;	    /* enum row_flag; those that follow from the action are added */
	const struct read_spec *reads; /* ended by one of size 0; may be NULL */
};

struct provider {
	const char *name;
	const struct probe_row *rows;
	size_t row_count;
	bool is_accelerator;
	bool yields_to_accelerator; /* `auto` leaves it out of a process that has one */
};

/* Operands, for the tables. Arguments count from 0. */
/* clang-format off */
#define NO_OPERAND { SOURCE_NONE, LOAD_NEVER, 0, 0 }
#define ARG(n) { SOURCE_ARG0 + (n), LOAD_NEVER, 0, 0 }
#define RESULT { SOURCE_RETURN, LOAD_NEVER, 0, 0 }
#define IN(n) { SOURCE_ARG0 + (n), LOAD_AT_ENTRY, 0, 0 }
#define FIELD(n, offset) { SOURCE_ARG0 + (n), LOAD_AT_RETURN, (offset), 0 }
#define OUT(n) FIELD(n, 0)
/* clang-format on */

extern const struct provider ascend_provider, ggml_provider, torch_cpu_provider;
