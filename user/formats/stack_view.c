#include "formats/stack_view.h"

#include <stdlib.h>

#include "formats/frames.h"
#include "formats/terminal.h"

void stack_view__print(FILE *out, const struct saved_stack *stack, bool whole)
{
	struct stack *live = as_live_stack(stack);

	terminal__stack(out, live, whole);
	free(live);
}

static void put_frames(struct json *json, const char *key, const struct saved_frame *const *frames,
		       uint32_t count, bool is_native)
{
	json__open(json, key, '[');
	for (uint32_t i = 0; i < count; i++) {
		json__open(json, NULL, '{');
		json__text(json, "function", frames[i]->function);
		if (is_native) {
			json__text(json, "module", frames[i]->module);
			json__hex(json, "offset", frames[i]->offset);
		}
		json__text(json, "file", frames[i]->file);
		if (frames[i]->line)
			json__unsigned(json, "line", frames[i]->line);
		else
			json__null(json, "line");
		if (frames[i]->is_entry)
			json__bool(json, "entry", true);
		json__close(json, '}');
	}
	json__close(json, ']');
}

void stack_view__json(struct json *json, const char *key, const struct saved_stack *stack)
{
	static const struct saved_stack none;

	stack = stack ? stack : &none;
	json__open(json, key, '{');
	put_frames(json, "native", stack->native, stack->native_count, true);
	put_frames(json, "python", stack->python, stack->python_count, false);
	json__bool(json, "truncated", stack->truncated);
	json__close(json, '}');
}
