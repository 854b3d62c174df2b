#include "cli/values.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "cli/options.h"
#include "trace/writer.h"
#include "util/numbers.h"
#include "trace/block.h"
#include "util/clock.h"
#include "util/log.h"
#include "util/mem.h"

#define MIB (1ULL << 20)
#define GIB (1ULL << 30)
#define MAX_SECONDS 1e9
/* As seconds, this is three centuries; as a timestamp, long ago. */
#define FIRST_TIMESTAMP 10000000000ULL
/* `-p "$(pgrep server)"` separates with newlines, and pidof with spaces. */
#define SEPARATORS ", \t\r\n"
#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define TIME_HINT "a time, such as 30 or 0.5 for seconds, 500ms, 5m or 1h30m"

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
static const struct kind {
	const char *name;
	const char *expected; /* NULL where the words tell, or the file's reader does */
	uint64_t least, most; /* 0 for no most */
	const char *const *words;
} kinds[] = {
	[A_SWITCH] = { "" },
	[A_FILE] = { "FILE" },
	[A_DIRECTORY] = { "DIR" },
	[A_CGROUP] = { "PATH" },
	[A_TEXT] = { "TEXT" },
	[A_COUNT] = { "N", "a number", 0, INT_MAX },
	[A_DURATION] = { "TIME", TIME_HINT, 1 },
	[AN_INTERVAL] = { "TIME", TIME_HINT },
	[A_SIZE] = { "BYTES", "a size, such as 4096 or 2M" },
	[A_LIMIT] = { "BYTES", "a size, such as 4096 or 2M", 1 },
	[A_SMALL_SIZE] = { "BYTES", "a size from 1 to 1G, such as 64M", 1, GIB },
	[A_DISK_CAP] = { "BYTES", "a size from 16M to 1024G", 16 * MIB, 1024 * GIB },
	[A_MEMORY_CAP] = { "BYTES", "a size from 64M to 1024G", 64 * MIB, 1024 * GIB },
	[A_MOMENT] = { "WHEN", "12.5 or 5m from the start, or a time_ns", 0, INT64_MAX },
	[A_PERCENTAGE] = { "PERCENT", "a percentage from 0 to 100, such as 1 or 0.5" },
	[A_LISTENER] = { "ADDR:PORT", "a numeric address and a port, such as [::1]:9477" },
	[A_PATTERN] = { "REGEX", "an extended regular expression, such as 'vllm|mindie'" },
	[A_RULE_FILE] = { "FILE" },
	[A_DEBUG_DIRECTORY] = { "DIR" },
	[AN_ADDRESS] = { "ADDR", "an address, such as 0x12c041400000" },
	[A_TASK] = { "[STREAM:]TASK", "ids, such as 2:17" },
	[TWO_STEPS] = { "M,N", "two steps from 1, such as 2,5", 1 },
	[AN_ALIGNMENT] = { "WHAT", .words = WORDS("op", "kernel", "none") },
	[A_FORMAT] = { "FORMAT",
		       .words = WORDS("insight", "csv", "pprof", "perfetto", "torch-snapshot") },
	[PIDS] = { "PIDS", "process ids, such as 812,813", 1, INT_MAX },
	[DEVICES] = { "LIST", "device numbers, host or unknown, such as 0,1", 0, INT_MAX },
	[TYPES] = { "LIST", "types, such as HAL,PTA" },
	[PROVIDERS] = { "LIST" },
	[LINE_KINDS] = { "LIST", .words = emit_names },
	[STACK_KINDS] = { "LIST", .words = WORDS("native", "python", "none") },
};

/* In any letter case, and with - for _ or the other way round. */
static int index_of(const char *const *words, const char *text)
{
	for (int i = 0; words && words[i]; i++) {
		const char *a = words[i], *b = text;

		for (; *a && *b; a++, b++)
			if (tolower(*a) != tolower((unsigned char)*b) &&
			    !(strchr("-_", *a) && strchr("-_", *b)))
				break;
		if (!*a && !*b)
			return i;
	}
	return -1;
}

static bool is_within(const struct kind *kind, uint64_t value)
{
	return value >= kind->least && (!kind->most || value <= kind->most);
}

static bool read_number(const struct kind *kind, const char *text, uint64_t *value)
{
	return parse_number(text, value) && is_within(kind, *value);
}

static bool read_pair(const struct kind *kind, const char *text, const char *separator,
		      uint64_t *first, uint64_t *second)
{
	char *copy = xstrdup(text), *rest = copy;
	bool is_valid = read_number(kind, strsep(&rest, separator), first) && rest &&
			read_number(kind, rest, second);

	free(copy);
	return is_valid;
}

/* 4096, 64k, 1.5G or 2MiB. All units are binary. */
static bool read_size(const char *text, uint64_t *size)
{
	static const char units[] = "KMGT";
	char *end;
	double bytes = strtod(text, &end);
	const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;

	if (unit) {
		bytes *= (double)(1ULL << 10 * (unit - units + 1));
		end += 1 + !strcasecmp(end + 1, "iB");
	}
	*size = to_whole(bytes);
	return isdigit((unsigned char)*text) && (!*end || !strcasecmp(end, "B"));
}

/* 30, 0.5, 500ms, 5m, 5min or 1h30m. In 1h30 the unit of the 30 is anyone's guess. */
static bool read_duration(const char *text, uint64_t *ns)
{
	static const char *const units[] = { "seconds", "secs",	 "minutes", "mins",
					     "ms",	"hours", "days" };
	static const double scales[] = { 1, 1, 60, 60, 1e-3, 3600, 86400 };
	const char *next = text;
	double seconds = 0;

	do {
		char *unit;
		double count = strtod(next, &unit);
		size_t length = strcspn(unit, "0123456789."), i = 0;

		while (i < ARRAY_SIZE(units) && strncasecmp(unit, units[i], length) != 0)
			i++;
		if (unit == next || !(count >= 0) || i == ARRAY_SIZE(units) ||
		    (!length && (next != text || *unit)))
			return false;
		seconds += count * scales[i];
		next = unit + length;
	} while (*next);
	*ns = to_whole(seconds * NS_PER_SECOND);
	return seconds <= MAX_SECONDS;
}

static bool read_moment(const char *text, struct moment *moment)
{
	moment->is_set = true;
	moment->is_relative =
		!read_number(&kinds[A_MOMENT], text, &moment->ns) || moment->ns < FIRST_TIMESTAMP;
	return !moment->is_relative || read_duration(text, &moment->ns);
}

static bool read_percentage(const char *text, double *share)
{
	char *end;

	*share = strtod(text, &end) / 100;
	return end != text && !end[*end == '%'] && *share >= 0 && *share <= 1;
}

static bool read_pattern(const char *text, regex_t **pattern)
{
	if (*pattern)
		regfree(*pattern);
	else
		*pattern = xcalloc(1, sizeof(**pattern));
	return !regcomp(*pattern, text, REG_EXTENDED | REG_NOSUB);
}

static bool read_single(enum value_type type, const char *text, void *field)
{
	const struct kind *kind = &kinds[type];
	struct question *question = field;
	const char **string = field;
	uint64_t *number = field;

	switch (type) {
	case A_SWITCH:
		return *(bool *)field = true;
	case A_COUNT:
		return read_number(kind, text, number);
	case A_DURATION:
	case AN_INTERVAL:
		return read_duration(text, number) &&
		       (*number ? *number >= NS_PER_MS : !kind->least);
	case A_SIZE ... A_MEMORY_CAP:
		return read_size(text, number) && is_within(kind, *number);
	case A_MOMENT:
		return read_moment(text, field);
	case A_PERCENTAGE:
		return read_percentage(text, field);
	case A_LISTENER:
		return http_options__set_address(field, text);
	case A_PATTERN:
		return read_pattern(text, field);
	case A_RULE_FILE:
		return !owner_rules__load(field, text);
	case AN_ADDRESS:
		return question->has_watch = parse_number(text, &question->watch);
	case A_TASK:
		question->has_stream =
			read_pair(kind, text, ":", &question->stream, &question->task);
		return question->has_task =
			       question->has_stream || parse_number(text, &question->task);
	case TWO_STEPS:
		return read_pair(kind, text, ",", &number[SIDE_BASE], &number[SIDE_COMPARE]);
	case AN_ALIGNMENT:
	case A_FORMAT:
		*(int *)field = index_of(kind->words, text);
		return true;
	case A_DEBUG_DIRECTORY:
		/* The parser has left room for every argument. */
		for (string = *(const char ***)field; *string;)
			string++;
		return (*string = text);
	default:
		return (*string = text);
	}
}

static bool add_int(int **list, size_t *count, int value)
{
	*list = array_grow(*list, *count, sizeof(int));
	(*list)[(*count)++] = value;
	return true;
}

static bool add_item(enum value_type type, const char *text, void *field)
{
	struct program_options *programs = field;
	struct pid_list *processes = field;
	struct filter *filter = field;
	uint64_t number = 0;
	bool is_number = read_number(&kinds[type], text, &number);
	int word = index_of(kinds[type].words ?: WORDS("unknown", "host", "cpu"), text);

	switch (type) {
	case PIDS:
		return is_number && add_int(&processes->pids, &processes->count, (int)number);
	case DEVICES:
		return (is_number || word >= 0) && add_int(&filter->devices, &filter->device_count,
							   is_number ? (int)number :
							   word	     ? NO_DEVICE :
								       UNKNOWN_DEVICE);
	case TYPES:
		filter->types = array_grow(filter->types, filter->type_count, sizeof(char *));
		filter->types[filter->type_count++] = xstrdup(text);
		return text[strspn(text, SEPARATORS)];
	case PROVIDERS:
		return provider_choice__add(field, text);
	case LINE_KINDS:
		return word >= 0 && (*(unsigned int *)field |= 1U << word);
	default:
		if (!strcmp(text, "none"))
			programs->native_stacks = programs->python_stacks = false;
		programs->native_stacks |= !strcmp(text, "native");
		programs->python_stacks |= !strcmp(text, "python");
		return true;
	}
}

const char *value__name(enum value_type type)
{
	return kinds[type].name;
}

const char *const *value__words(enum value_type type)
{
	static const char *provider_words[MAX_PROVIDERS + 2] = { "auto" };

	provider_names(~(provider_mask)0, provider_words + 1);
	return type == PROVIDERS ? provider_words : kinds[type].words;
}

const char *join_words(char text[WORDS_TEXT_SIZE], const char *const *words, const char *last)
{
	size_t length = 0;

	*text = '\0';
	for (size_t i = 0; words[i] && length < WORDS_TEXT_SIZE; i++)
		length += (size_t)snprintf(text + length, WORDS_TEXT_SIZE - length, "%s%s",
					   !i		? "" :
					   words[i + 1] ? ", " :
							  last,
					   words[i]);
	return text;
}

static int read_item(enum value_type type, const char *option, const char *text, void *field)
{
	const char *const *words = value__words(type);
	int index = words ? index_of(words, text) : 0;
	char choices[WORDS_TEXT_SIZE];

	if (index >= 0 &&
	    (type < FIRST_LIST ? read_single : add_item)(type, words ? words[index] : text, field))
		return 0;
	if (words || kinds[type].expected)
		log_line("--%s: cannot use '%s'; give %s", option, text,
			 words ? join_words(choices, words, " or ") : kinds[type].expected);
	return -EINVAL;
}

int value__read(enum value_type type, const char *option, const char *text, void *field)
{
	char *copy = type >= FIRST_LIST ? xstrdup(text) : NULL, *rest;
	const char *item = copy ? strtok_r(copy, SEPARATORS, &rest) : NULL;
	int err = item ? 0 : read_item(type, option, text, field);

	for (; item && !err; item = strtok_r(NULL, SEPARATORS, &rest))
		err = read_item(type, option, item, field);
	free(copy);
	return err;
}
