#include "stacks/demangle.h"

#include <libiberty/demangle.h>
#include <setjmp.h>
#include <string.h>

#undef ARRAY_SIZE /* libiberty has its own */
#include "util/mem.h"

/* The demangler's stack use grows with the name. Its own limit of 1024 is too low for PyTorch. */
#define MAX_MANGLED_BYTES 4096
#define MAX_DEMANGLED_BYTES 32768

struct output {
	jmp_buf overflow;
	size_t length;
	char text[MAX_DEMANGLED_BYTES];
};

/* Back-references let a short name expand exponentially, and a jump is the only way to stop that.
 * It leaks nothing, as the callback interface allocates on the stack.
 */
static void append(const char *text, size_t length, void *context)
{
	struct output *output = context;

	if (length >= sizeof(output->text) - output->length)
		longjmp(output->overflow, 1);
	memcpy(output->text + output->length, text, length);
	output->length += length;
}

char *demangle(const char *name)
{
	struct output output;

	if (strncmp(name, "_Z", 2) != 0 || strlen(name) > MAX_MANGLED_BYTES)
		return xstrdup(name);
	output.length = 0;
	if (setjmp(output.overflow))
		return xstrdup(name);
	if (!cplus_demangle_v3_callback(name, DMGL_PARAMS | DMGL_ANSI | DMGL_NO_RECURSE_LIMIT,
					append, &output))
		return xstrdup(name);
	output.text[output.length] = '\0';
	return xstrdup(output.text);
}
