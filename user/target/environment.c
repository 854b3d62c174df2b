#include "target/environment.h"

#include <stdlib.h>
#include <string.h>

#include "target/module.h"
#include "target/proc.h"
#include "util/mem.h"

/* Kubernetes sets several for each service in the namespace. */
#define MAX_VARIABLES 65536
#define MAX_VARIABLE_SIZE 4096

/* A program that names `environ` has its own copy, and libc's then stays NULL. */
static bool may_define_environ(const char *path)
{
	const char *name = basename(path);

	return !strstr(name, ".so") || !strncmp(name, "libc.", 5) || !strncmp(name, "libc-", 5) ||
	       !strncmp(name, "ld-musl", 7);
}

static uint64_t environ_in(pid_t tid, const struct code_mapping *mapping,
			   struct module_set *modules, const struct symbol_query *query)
{
	int fd = proc__open_mapping(tid, mapping);
	const struct module_symbol *symbols;
	uint64_t bias, list = 0;
	struct module *module;
	size_t count;

	if (fd < 0 || module_set__open(modules, fd, mapping->path, -1, &module))
		return 0;
	symbols = module__find_symbols(module, query, &count);
	for (size_t i = 0; i < count && !list; i++)
		if (symbols[i].kind == SYMBOL_OBJECT &&
		    !module__load_bias(module, mapping->start, mapping->offset, &bias))
			list = proc__read_word(tid, symbols[i].address + bias);
	module__release(module);
	return list;
}

/* The value of libc's `environ`, or 0. */
static uint64_t find_environ(pid_t tid)
{
	static const char *const names[] = { "environ", "__environ" };
	struct symbol_query *query = symbol_query__new(names, ARRAY_SIZE(names));
	struct module_set *modules = module_set__new((const char *[]){ NULL });
	struct code_mapping *mappings = NULL;
	uint64_t list = 0;
	size_t count = 0;

	proc__code_mappings(tid, &mappings, &count);
	for (size_t i = 0; i < count && !list; i++)
		if (mappings[i].inode && may_define_environ(mappings[i].path))
			list = environ_in(tid, &mappings[i], modules, query);
	code_mappings__free(mappings, count);
	module_set__free(modules);
	symbol_query__free(query);
	return list;
}

char **environment__read(pid_t tid)
{
	uint64_t list = find_environ(tid), text;
	char **environment = NULL;

	for (size_t i = 0; list && i < MAX_VARIABLES; i++) {
		char variable[MAX_VARIABLE_SIZE];

		environment = array_grow(environment, i, sizeof(*environment));
		environment[i] = NULL;
		if (proc__read_memory(tid, list + i * sizeof(text), &text, sizeof(text)))
			break;
		if (!text)
			return environment;
		if (i + 1 == MAX_VARIABLES ||
		    proc__read_text(tid, text, variable, sizeof(variable)))
			break;
		environment[i] = xstrdup(variable);
	}
	environment__free(environment);
	return NULL;
}

const char *environment__get(char *const *environment, const char *name)
{
	size_t length = strlen(name);

	for (; environment && *environment; environment++)
		if (!strncmp(*environment, name, length) && (*environment)[length] == '=')
			return *environment + length + 1;
	return NULL;
}

void environment__free(char **environment)
{
	for (size_t i = 0; environment && environment[i]; i++)
		free(environment[i]);
	free(environment);
}
