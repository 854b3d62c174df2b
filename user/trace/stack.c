#include "trace/stack.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "util/hash.h"
#include "util/mem.h"

char *frame__name(const struct frame *frame)
{
	if (frame->function && frame->function[0])
		return xstrdup(frame->function);
	return xasprintf("%s+0x%" PRIx64, frame->module ? basename(frame->module) : "?",
			 frame->offset);
}

uint64_t frame__hash_loosely(const struct frame *frame)
{
	uint64_t hash = hash_text(HASH_BASIS, frame->function);

	return hash_text(hash, basename(frame->file ?: frame->module ?: ""));
}

static bool is_evaluator(const struct frame *frame)
{
	return frame->function && strstr(frame->function, "PyEval_EvalFrameDefault");
}

/* Each native call of the evaluator gives way to the Python frames that it runs, up to the next
 * entry. Those left over, as under a truncated or nameless native stack, go outermost.
 */
const struct frame **stack__call_path(const struct stack *stack, uint32_t *count)
{
	const struct frame **path =
		xcalloc(stack->native_count + stack->python_count, sizeof(void *));
	uint32_t python = 0;

	*count = 0;
	for (uint32_t native = 0; native < stack->native_count; native++) {
		if (!stack->python_count || !is_evaluator(stack->native[native])) {
			path[(*count)++] = stack->native[native];
			continue;
		}
		while (python < stack->python_count) {
			path[(*count)++] = stack->python[python];
			if (stack->python[python++]->is_entry)
				break;
		}
	}
	while (python < stack->python_count)
		path[(*count)++] = stack->python[python++];
	return path;
}

/* Skips the way down through the allocators, and the nameless libraries between them. */
uint32_t stack__native_caller(const struct stack *stack)
{
	uint32_t caller = 0;

	for (uint32_t i = 0; i < stack->native_count; i++) {
		if (stack->native[i]->is_plumbing)
			caller = i + 1;
		else if (stack->native[i]->function)
			break;
	}
	return caller < stack->native_count ? caller : 0;
}

bool frame__is_library(const struct frame *frame)
{
	static const char *const patterns[] = { "*/site-packages/*", "*/dist-packages/*",
						"*/lib/python3.*/*", "*/lib64/python3.*/*",
						"<frozen *>" };

	for (size_t i = 0; i < ARRAY_SIZE(patterns); i++)
		if (frame->file && !fnmatch(patterns[i], frame->file, 0))
			return true;
	return false;
}

static bool matches(const char *const *patterns, size_t count, const char *text)
{
	for (size_t i = 0; text && i < count; i++)
		if (!fnmatch(patterns[i], text, 0))
			return true;
	return false;
}

/* How unlikely a Python frame is to be the one that its reader can change. 0 is their own code. */
static unsigned int remoteness(const struct frame *frame)
{
	static const char *const generated[] = { "<*", "*/torchinductor_*/*" };
	static const char *const frameworks[] = { "*-packages/torch/*", "*-packages/torch_npu/*",
						  "*-packages/numpy/*" };

	if (!frame->file)
		return 3;
	if (!frame__is_library(frame))
		return matches(generated, ARRAY_SIZE(generated), frame->file);
	/* A server may be installed as a whole, as vLLM is. */
	return 2 + (!strstr(frame->file, "-packages/") ||
		    matches(frameworks, ARRAY_SIZE(frameworks), frame->file));
}

static uint32_t python_caller(const struct stack *stack)
{
	uint32_t best = 0;

	for (uint32_t i = 1; i < stack->python_count; i++)
		if (remoteness(stack->python[i]) < remoteness(stack->python[best]))
			best = i;
	return best;
}

/* Containers, and PyTorch's dispatcher and threads, lie between every caller and the allocator. */
static bool is_machinery(const struct frame *frame)
{
	static const char *const names[] = { "std::*",
					     "* std::*",
					     "__gnu_cxx::*",
					     "c10::*",
					     "at::*",
					     "torch::autograd::Engine::*",
					     "torch::autograd::Node::*",
					     "torch::autograd::VariableType::*",
					     "torch::autograd::python::*",
					     "__libc_start*",
					     "_start",
					     "start_thread",
					     "*clone3",
					     "*clone",
					     "execute_native_thread_routine",
					     "syscall" };
	static const char *const headers[] = { "*/include/c++/*" };
	const char *name = frame->function;
	char *head = name ? xstrdup(name) : NULL;
	bool is_found;

	/* Its parameters and template arguments may name anything. */
	if (head)
		head[strcspn(head, "(<")] = '\0';
	is_found = matches(names, ARRAY_SIZE(names), head) ||
		   matches(headers, ARRAY_SIZE(headers), frame->file);
	free(head);
	return is_found;
}

/* Past the machinery, if anything with a name lies beyond it. */
static uint32_t native_actor(const struct stack *stack)
{
	uint32_t caller = stack__native_caller(stack);
	bool is_inside = false;

	for (uint32_t i = caller; i < stack->native_count; i++) {
		const struct frame *frame = stack->native[i];

		if (is_machinery(frame))
			is_inside = true;
		else if (frame->function || !is_inside)
			return i;
	}
	return caller;
}

const struct frame *stack__caller(const struct stack *stack)
{
	if (stack->python_count)
		return stack->python[python_caller(stack)];
	return stack->native_count ? stack->native[native_actor(stack)] : NULL;
}

static uint64_t hash_line(uint64_t hash, const struct frame *frame)
{
	/* Generated code has a new name each time. */
	bool is_generated = frame->is_python && remoteness(frame) == 1;

	hash = hash_text(hash, is_generated ? frame->function : frame->file ?: frame->module);
	return frame->line ? hash_number(hash, frame->line) :
			     hash_number(hash_text(hash, frame->function), frame->offset);
}

/* A line that calls C through ctypes or cffi is often a binding, which unrelated lines share. */
static bool is_binding(const struct stack *stack)
{
	for (uint32_t i = 0; i < stack->native_count && !is_evaluator(stack->native[i]); i++)
		if (stack->native[i]->function && !strcmp(stack->native[i]->function, "ffi_call"))
			return true;
	return false;
}

uint64_t stack__site(const struct stack *stack)
{
	const struct frame *frame = stack ? stack__caller(stack) : NULL;
	uint64_t hash = frame ? hash_line(HASH_BASIS, frame) : 0;

	if (frame && stack->python_count > 1 && frame == stack->python[0] && is_binding(stack))
		return hash_line(hash, stack->python[1]);
	return hash;
}

static uint32_t python_key_frames(const struct stack *stack, const struct frame **frames)
{
	uint32_t first = python_caller(stack), count = 0;

	/* One line is left for where it led. */
	for (uint32_t i = first; i < stack->python_count && count + 1 < MAX_KEY_FRAMES; i++)
		if (remoteness(stack->python[i]) <= remoteness(stack->python[first]) &&
		    !(count && frames[count - 1] == stack->python[i]))
			frames[count++] = stack->python[i];
	return count;
}

/* A native list opens with the call that was made. A run of nameless frames shows as one. */
static uint32_t native_key_frames(const struct stack *stack, const struct frame **frames)
{
	uint32_t caller = stack__native_caller(stack), first = native_actor(stack), count = 0;

	if (caller)
		frames[count++] = stack->native[caller - 1];
	for (uint32_t i = first; i < stack->native_count && count < MAX_KEY_FRAMES; i++) {
		const struct frame *frame = stack->native[i];

		if (i == first || (frame->function ? !is_machinery(frame) :
						     frame->module != stack->native[i - 1]->module))
			frames[count++] = frame;
		if (frame->function && !strcmp(frame->function, "main"))
			break;
	}
	return count;
}

uint32_t stack__key_frames(const struct stack *stack, const struct frame *frames[MAX_KEY_FRAMES])
{
	return (stack->python_count ? python_key_frames : native_key_frames)(stack, frames);
}
