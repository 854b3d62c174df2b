#include "formats/stack_view.h"

#include "formats/terminal.h"
#include "util/mem.h"

#define PYTHON_FRAMES_SHOWN 5
#define NATIVE_FRAMES_SHOWN 8
#define NATIVE_FRAMES_BESIDE_PYTHON 2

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

static void print_frames(FILE *out, const struct saved_frame *const *frames, uint32_t count,
			 uint32_t most)
{
	for (uint32_t i = 0; i < count && i < most; i++) {
		const struct frame frame = { .function = frames[i]->function,
					     .module = frames[i]->module,
					     .file = frames[i]->file,
					     .offset = frames[i]->offset,
					     .line = (uint32_t)frames[i]->line };

		terminal__frame(out, &frame);
	}
}

void stack_view__print(FILE *out, const struct saved_stack *stack)
{
	uint32_t first = 0;

	if (!stack)
		return;
	while (first + 1 < stack->native_count && is_in_allocator(stack->native[first]) &&
	       is_in_allocator(stack->native[first + 1]))
		first++;
	print_frames(out, stack->native + first, stack->native_count - first,
		     stack->python_count ? NATIVE_FRAMES_BESIDE_PYTHON : NATIVE_FRAMES_SHOWN);
	print_frames(out, stack->python, stack->python_count, PYTHON_FRAMES_SHOWN);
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
