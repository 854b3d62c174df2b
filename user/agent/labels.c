#include "agent/labels.h"

#include <stdlib.h>
#include <string.h>

#include "trace/block.h"
#include "util/log.h"
#include "util/mem.h"

#define MAX_VALUE_LENGTH 1024
#define MAX_FUNCTION_LENGTH 120

/* Prometheus refuses a whole scrape for one byte that is not UTF-8. */
void put_label(FILE *out, const char *key, const char *value)
{
	char *text, *shortened;
	size_t size;
	FILE *safe;

	if (!value || !*value)
		return;
	shortened = xasprintf("%.*s", MAX_VALUE_LENGTH, value);
	safe = xmemstream(&text, &size);
	print_untrusted(safe, shortened);
	fclose(safe);
	fprintf(out, ",%s=\"", key);
	for (const char *c = text; *c; c++) {
		if (*c == '"' || *c == '\\')
			fputc('\\', out);
		fputc(*c, out);
	}
	fputc('"', out);
	free(text);
	free(shortened);
}

void put_memory_labels(FILE *out, const char *type, int device)
{
	char name[DEVICE_NAME_SIZE];

	fprintf(out, ",device=\"%s\"", device_name(name, device));
	put_label(out, "type", type);
}

void put_function_label(FILE *out, const struct frame *frame)
{
	char *name;

	if (!frame)
		return;
	name = frame__name(frame);
	name[strnlen(name, MAX_FUNCTION_LENGTH)] = '\0';
	put_label(out, "function", name);
	free(name);
}
