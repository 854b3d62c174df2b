/* Which cgroup and container a process is in. */
#include "target/proc_cgroup.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "target/proc.h"
#include "util/mem.h"

#define ID_LENGTH 64
/* cri-o and podman name their monitor's cgroup after the container, but it runs outside. */
#define MONITOR "conmon-"

/* Every runtime puts 64 hex digits at the end of a component: /docker/ID, /isulad/ID,
 * /kubepods/pod1/ID, crio-ID.scope, libpod-ID.scope, pod1.slice:cri-containerd:ID. Where containers
 * nest, the last is the process's own.
 */
static const char *find_container_id(const char *path)
{
	const char *found = NULL;

	for (const char *c = path; *c; c++) {
		const char *id = c + 1;

		if (!strchr("/-:", *c) || strspn(id, "0123456789abcdef") != ID_LENGTH ||
		    !strchr("/.", id[ID_LENGTH]))
			continue;
		if ((size_t)(id - path) < strlen(MONITOR) ||
		    strncmp(id - strlen(MONITOR), MONITOR, strlen(MONITOR)))
			found = id;
	}
	return found;
}

void proc_cgroup__describe(const char *text, struct proc_identity *identity)
{
	char *copy = xstrdup(text), *rest = copy;
	const char *best = "", *best_id = "", *line;

	/* Lines are hierarchy:controllers:path, and the kernel allows no newline in a path. */
	while ((line = strsep(&rest, "\n"))) {
		const char *controllers = strchr(line, ':');
		const char *path = controllers ? strchr(controllers + 1, ':') : NULL;
		bool is_unified = !strncmp(line, "0::", 3);
		const char *id;

		if (!path)
			continue;
		path++;
		/* Hybrid hosts leave whole hierarchies unused, with every process at the root. */
		if (strlen(best) <= 1 || (is_unified && strlen(path) > 1))
			best = path;
		id = find_container_id(path);
		if (id && (is_unified || !best_id[0]))
			best_id = id;
	}
	snprintf(identity->cgroup, sizeof(identity->cgroup), "%s", best);
	snprintf(identity->container_id, sizeof(identity->container_id), "%.*s", ID_LENGTH,
		 best_id);
	free(copy);
}
