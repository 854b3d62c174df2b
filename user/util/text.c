#include "util/text.h"

#include <stdio.h>

#include "util/log.h"
#include "util/mem.h"

const char *format_bytes(char text[BYTES_TEXT_SIZE], uint64_t bytes)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	double value = (double)bytes;
	size_t unit = 0;

	for (; value >= 1024; unit++)
		value /= 1024;
	snprintf(text, BYTES_TEXT_SIZE, "%.*f %s", unit ? 2 : 0, value, units[unit]);
	return text;
}

char *harmless_text(const char *text)
{
	char *shown;
	size_t size;
	FILE *stream = xmemstream(&shown, &size);

	print_untrusted(stream, text);
	fclose(stream);
	return shown;
}
