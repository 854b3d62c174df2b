#include "model/owners.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/log.h"
#include "util/mem.h"

#define BLANKS " \t\r\n"
/* vllm/worker, vllm/v1/worker and vllm_ascend/worker: the workers and their model runners. */
#define VLLM_WORKER "*/vllm*/worker/*.py"

/* The labels are msMemScope's. */
static const struct owner_rule built_in[] = {
	{ "optimizer_state", "step", "*/torch/optim/*.py", NULL },
	/* Optimizer wraps the step of every subclass, wherever that is defined, in this. */
	{ "optimizer_state", "wrapper", "*/torch/optim/optimizer.py", NULL },
	{ "vllm@weights", "load_model", VLLM_WORKER, NULL },
	{ "vllm@kv_cache", "initialize_kv_cache", VLLM_WORKER, NULL },
	{ "vllm@kv_cache", "_allocate_kv_cache", VLLM_WORKER, NULL },
	{ "vllm@profile", "profile_run", VLLM_WORKER, NULL },
	{ "vllm@warmup", "compile_or_warm_up_model", VLLM_WORKER, NULL },
	{ "vllm@graph_pool", "capture_model", VLLM_WORKER, NULL },
	/* The V0 engine's profiling run goes through it. */
	{ "vllm@serve", "execute_model", VLLM_WORKER, "@profile@" },
};

/* The file's pattern is the rest of the line, so that it may hold spaces. */
static bool add_line(struct owner_rules *rules, char *line)
{
	char *rest, *label = strtok_r(line, BLANKS, &rest), *function, *file;
	size_t length;

	if (!label || *label == '#')
		return true;
	function = strtok_r(NULL, BLANKS, &rest);
	file = rest + strspn(rest, BLANKS);
	if (!function || !*file)
		return false;
	for (length = strlen(file); strchr(BLANKS, file[length - 1]); length--)
		file[length - 1] = '\0';
	rules->items = array_grow(rules->items, rules->count, sizeof(*rules->items));
	rules->items[rules->count++] =
		(struct owner_rule){ xstrdup(label), xstrdup(function), xstrdup(file), NULL };
	return true;
}

int owner_rules__load(struct owner_rules *rules, const char *path)
{
	FILE *file = fopen(path, "re");
	size_t capacity = 0, number = 0;
	bool is_valid = true;
	char *line = NULL;
	int err;

	while (file && is_valid && getline(&line, &capacity, file) >= 0) {
		number++;
		is_valid = add_line(rules, line);
	}
	err = !file || ferror(file) ? -errno : 0;
	if (err)
		log_line("--owners: cannot read %s (%s); give a file of rules", path,
			 strerror(-err));
	else if (!is_valid)
		log_line(
			"%s:%zu: not a rule; write LABEL FUNCTION FILE, as in `cache fill */app.py`",
			path, number);
	free(line);
	if (file)
		fclose(file);
	return is_valid ? err : -EINVAL;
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

static const struct owner_rule *rule_for(const struct owner_rule *rules, size_t count,
					 const struct frame *frame)
{
	for (size_t i = 0; i < count && frame->function && frame->file; i++)
		if (!fnmatch(rules[i].function, frame->function, 0) &&
		    !fnmatch(rules[i].file, frame->file, 0))
			return &rules[i];
	return NULL;
}

/* @levels begins and ends with @, so that a whole level can be searched for. */
static char *add_levels(char *levels, const char *label)
{
	char *copy = xstrdup(label), *rest;

	for (char *level = strtok_r(copy, "@", &rest); level; level = strtok_r(NULL, "@", &rest)) {
		char *wanted = xasprintf("@%s@", level), *old = levels;

		if (!strstr(old, wanted)) {
			levels = xasprintf("%s%s@", old, level);
			free(old);
		}
		free(wanted);
	}
	free(copy);
	return levels;
}

char *owner_rules__labels(const struct owner_rules *rules, const struct frame *const *frames,
			  uint32_t count)
{
	char *levels = xstrdup("@"), *labels = NULL;

	while (count--) {
		const struct owner_rule *rule =
			rule_for(rules->items, rules->count, frames[count]) ?:
				rule_for(built_in, ARRAY_SIZE(built_in), frames[count]);

		if (rule && !(rule->unless && strstr(levels, rule->unless)))
			levels = add_levels(levels, rule->label);
	}
	if (levels[1])
		labels = xasprintf("%.*s", (int)strlen(levels) - 2, levels + 1);
	free(levels);
	return labels;
}
