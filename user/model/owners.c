#include "model/owners.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/log.h"
#include "util/mem.h"

#define BLANKS " \t"
#define UTF8_MARK "\xef\xbb\xbf"

/* Cuts the next field off *@rest; NULL if there is none, or its quote stays open. Without quotes,
 * the last field runs up to a comment, so that a path may hold spaces.
 */
static char *take_field(char **rest, bool is_last)
{
	char *start = *rest + strspn(*rest, BLANKS), *end;

	if (!*start || *start == '#')
		return NULL;
	if (*start == '"' || *start == '\'') {
		end = strchr(start + 1, *start);
		start++;
	} else {
		end = start + strcspn(start, BLANKS);
		for (char *next; is_last && *(next = end + strspn(end, BLANKS)) && *next != '#';)
			end = next + strcspn(next, BLANKS);
	}
	if (!end || end == start)
		return NULL;
	*rest = end + (*end != '\0');
	*end = '\0';
	return start;
}

static bool is_blank(const char *text)
{
	text += strspn(text, BLANKS);
	return !*text || *text == '#';
}

/* Returns what is wrong with the line, or NULL. */
static const char *add_line(struct owner_rules *rules, char *line)
{
	const char *label, *function, *file;

	/* On any line, as files may have been joined. */
	if (!strncmp(line, UTF8_MARK, strlen(UTF8_MARK)))
		line += strlen(UTF8_MARK);
	if (is_blank(line))
		return NULL;
	if (strchr(line, '\033'))
		return "it has a terminal's colour codes; save it as plain text";
	label = take_field(&line, false);
	function = take_field(&line, false);
	file = take_field(&line, true);
	if (!label || !function || !file || !is_blank(line))
		return "not a rule; write LABEL FUNCTION FILE, as in `cache fill */app.py`";
	if (strpbrk(function, "./(,:"))
		return "no function has such a name; give it bare, as in `cache fill */app.py`";
	if (!strncmp(file, "./", 2))
		file += 2;
	rules->items = array_grow(rules->items, rules->count, sizeof(*rules->items));
	rules->items[rules->count++] =
		(struct owner_rule){ xstrdup(label), xstrdup(function), xstrdup(file), NULL };
	return NULL;
}

static int add_lines(struct owner_rules *rules, const char *path, char *text)
{
	for (size_t number = 1; *text; number++) {
		char *line = text, *end = text + strcspn(text, "\r\n");
		const char *problem;

		text = end + (*end != '\0') + !strncmp(end, "\r\n", 2);
		*end = '\0';
		problem = add_line(rules, line);
		if (problem) {
			log_line("%s:%zu: %s", path, number, problem);
			return -EINVAL;
		}
	}
	return 0;
}

int owner_rules__load(struct owner_rules *rules, const char *path)
{
	FILE *file = fopen(path, "re");
	size_t capacity = 0;
	char *text = NULL;
	ssize_t size = file ? getdelim(&text, &capacity, '\0', file) : -1;
	int err = !file || ferror(file) ? -errno : 0;

	if (err) {
		log_line("--owners: cannot read %s (%s); give a file of rules", path,
			 strerror(-err));
	} else if (size > 0 && !text[size - 1]) {
		log_line("--owners: %s is UTF-16 or binary; save it as text in UTF-8", path);
		err = -EINVAL;
	} else if (size > 0) {
		err = add_lines(rules, path, text);
	}
	free(text);
	if (file)
		fclose(file);
	return err;
}

void owner_rules__clear(struct owner_rules *rules)
{
	for (size_t i = 0; i < rules->count; i++) {
		free((void *)rules->items[i].label);
		free((void *)rules->items[i].function);
		free((void *)rules->items[i].file);
	}
	free(rules->items);
	*rules = (struct owner_rules){ 0 };
}
