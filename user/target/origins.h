/* Traces what a return probe needs backwards through the instructions before the return. */
#pragma once

#include "target/decoder.h"

/* Where those values are to be found before some instruction. */
struct origins {
	int64_t cfa_offset;
	struct moved_return moved; /* but for its offset and its branch */
};

struct origins origins__at_return(const struct decoder *decoder);
/* Moves @origins from after @step to before it. Returns false, and leaves them in no useful state,
 * if the result or the frame cannot be told there.
 */
bool origins__undo(struct origins *origins, const struct decoder *decoder,
		   const struct epilogue_step *step);
/* Whether they hold before a call as they do after it. */
bool origins__outlive_calls(const struct origins *origins, const struct decoder *decoder);
