/* Rebuilds one address space's blocks from its calls, in ring order. */
#pragma once

#include "model/ledger.h"

struct books;

struct books *books__new(struct model *model, pid_t pid);
/* Writes out what is left as live or unknown, and frees @books, which may be NULL. */
void books__close(struct books *books);

/* A releasing call was entered. Its outcome follows, unless something unwinds through it. */
void books__begin(struct books *books, const struct operation *op);
void books__succeed(struct books *books, const struct operation *op);
void books__fail(struct books *books, const struct operation *op, int code);
void books__lose(struct books *books, const struct loss *loss);

bool books__has_blocks(const struct books *books);
bool books__has_calls_under_way(const struct books *books);
const struct ledger *books__ledger(const struct books *books);
