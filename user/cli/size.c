#include "cli/size.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "formats/reader.h"

bool size__read(const char *text, uint64_t *size)
{
	static const char units[] = "KMGT";
	char *end;
	double bytes = strtod(text, &end);
	const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;

	if (unit) {
		bytes *= (double)(1ULL << 10 * (unit - units + 1));
		end += 1 + !strcasecmp(end + 1, "iB");
	}
	*size = to_bytes(bytes);
	return isdigit((unsigned char)*text) && (!*end || !strcasecmp(end, "B"));
}
