#include "stacks/demangle.h"

/* This declares its own xstrdup and the like, so it cannot share a file with util/mem.h. */
#include <libiberty/demangle.h>
#include <setjmp.h>
#include <stdbool.h>
#include <string.h>

/* The demangler's stack use grows with the name. Its own limit of 1024 is too low for PyTorch. */
#define MAX_MANGLED_BYTES 4096

struct output {
	jmp_buf overflow;
	size_t length;
	char *text;
};

/* Back-references let a short name expand exponentially, and a jump is the only way to stop that.
 * It leaks nothing, as the callback interface allocates on the stack.
 */
static void append(const char *text, size_t length, void *context)
{
	struct output *output = context;

	if (length >= MAX_DEMANGLED_BYTES - output->length)
		longjmp(output->overflow, 1);
	memcpy(output->text + output->length, text, length);
	output->length += length;
}

static bool expand(const char *name, struct output *output)
{
	if (setjmp(output->overflow))
		return false;
	return cplus_demangle_v3_callback(name, DMGL_PARAMS | DMGL_ANSI | DMGL_NO_RECURSE_LIMIT,
					  append, output);
}

const char *demangle(const char *name, char buffer[MAX_DEMANGLED_BYTES])
{
	struct output output = { .text = buffer };

	if (strncmp(name, "_Z", 2) != 0 || strlen(name) > MAX_MANGLED_BYTES ||
	    !expand(name, &output))
		return name;
	buffer[output.length] = '\0';
	return buffer;
}
