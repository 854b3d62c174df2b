#include "formats/stack_view.h"

#include <stdlib.h>

#include "formats/terminal.h"
#include "util/mem.h"

/* A trace does not say which libraries were probed, so the usual ones go by name. */
static bool is_in_allocator(const struct saved_frame *frame)
{
	static const char *const prefixes[] = {
		"libascend", "libruntime", "libacl", "libcuda", "libc10", "libggml-base",
	};

	for (size_t i = 0; frame->module && i < ARRAY_SIZE(prefixes); i++)
		if (!strncmp(basename(frame->module), prefixes[i], strlen(prefixes[i])))
			return true;
	return false;
}

void stack_view__print(FILE *out, const struct saved_stack *stack, bool whole)
{
	size_t count = stack ? stack->native_count + stack->python_count : 0;
	struct frame *frames = xcalloc(count, sizeof(*frames));
	const struct frame **list = xcalloc(count, sizeof(void *));

	for (size_t i = 0; i < count; i++) {
		const struct saved_frame *frame = i < stack->native_count ?
							  stack->native[i] :
							  stack->python[i - stack->native_count];

		frames[i] = (struct frame){ .function = frame->function,
					    .module = frame->module,
					    .file = frame->file,
					    .offset = frame->offset,
					    .line = (uint32_t)frame->line,
					    .is_entry = frame->is_entry,
					    .in_allocator = is_in_allocator(frame) };
		list[i] = &frames[i];
	}
	if (count)
		terminal__stack(out,
				&(struct stack){ .native = list,
						 .native_count = stack->native_count,
						 .python = list + stack->native_count,
						 .python_count = stack->python_count },
				whole);
	free(list);
	free(frames);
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
