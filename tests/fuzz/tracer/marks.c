/* Any text as an mstx mark that may tell of an ATen operator. Random records never spell one. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "input.h"
#include "providers/aten_mark.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = strndup((const char *)data, size);
	struct aten_mark mark;

	if (aten_mark__parse(&mark, text))
		assert(*mark.name && strstr(text, mark.name) && strstr(text, mark.tensor.dtype));
	free(text);
	return 0;
}
