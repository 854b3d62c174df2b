/* Puts Python spans in a form that leaves no doubt about which call lies in which.
 *
 * Sampled spans share their times: a caller and its callee often begin at one sample, and a call
 * ends where the next begins. Insight nests spans that only touch, and it and Perfetto take the
 * first of two that begin together for the caller. So callers come first here, and a start that
 * ties with an earlier start or end is moved 1 ns past it.
 */
#pragma once

#include "formats/reader.h"
#include "util/intern.h"

struct nesting {
	struct listener listener;
	struct nested_span *spans;
	size_t count;
	struct intern names;
};

/* Keeps every span that @reader gives. */
void nesting__listen(struct nesting *nesting, struct reader *reader);
/* Gives them to @write, thread by thread in the order of their starts, and frees them. */
void nesting__drain(struct nesting *nesting,
		    void (*write)(void *context, const struct saved_span *span), void *context);
