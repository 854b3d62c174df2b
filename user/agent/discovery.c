/* Reading every process's maps each second would cost more than all the tracing, and take each
 * one's mmap lock. So a process is read again only when the size of its code has changed, and each
 * file is searched for symbols once.
 */
#include "agent/discovery.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "providers/plan.h"
#include "target/module.h"
#include "target/proc.h"
#include "target/proc_file.h"
#include "util/clock.h"
#include "util/intern.h"
#include "util/mem.h"

#define WORK_SLICE_NS (20 * NS_PER_MS)
#define MAX_FILES 16384
#define MAX_COMMAND_LINE 4096
#define PF_KTHREAD 0x00200000

enum choice {
	CHOICE_NONE, /* worth another look */
	CHOICE_OTHER,
	CHOICE_WANTED
};

struct candidate {
	pid_t pid;
	uint64_t listing; /* the last that it was in */
	enum choice choice;
	uint64_t virtual_size, code_kib; /* when it was given */
	uint64_t postponed_ns;
	bool is_kernel_thread;
};

struct searched_file {
	provider_mask providers;
	bool is_known;
};

struct discovery {
	struct discovery_options options;
	struct follower follower;
	provider_mask wanted;
	struct planner *planner;
	struct module_set *modules;
	struct intern files;
	struct table candidates; /* by pid */
	uint64_t listing;
	pid_t *pids;
	size_t count, next;
};

/* `--probes auto,libc` adds malloc to the servers' processes; it does not select every one. */
static provider_mask selecting_providers(const struct provider_choice *choice)
{
	provider_mask mask = 0;

	for (size_t i = 0; i < provider_count; i++)
		if ((choice->automatic || choice->named & 1U << i) && !providers[i]->on_request &&
		    !providers[i]->serves)
			mask |= 1U << i;
	return mask ?: choice->named;
}

struct discovery *discovery__new(const struct discovery_options *options,
				 const struct follower *follower)
{
	struct discovery *discovery = xcalloc(1, sizeof(*discovery));

	discovery->options = *options;
	discovery->follower = *follower;
	discovery->wanted = selecting_providers(&options->providers);
	discovery->planner = planner__new(options->providers);
	discovery->modules = module_set__new(NULL);
	return discovery;
}

void discovery__free(struct discovery *discovery)
{
	if (!discovery)
		return;
	planner__free(discovery->planner);
	module_set__free(discovery->modules);
	intern__clear(&discovery->files);
	table__clear(&discovery->candidates, free);
	free(discovery->pids);
	free(discovery);
}

static struct searched_file search_file(struct discovery *discovery, pid_t tid,
					const struct code_mapping *mapping)
{
	struct searched_file file = { 0 };
	struct module *module;
	int err = proc__open_mapping(tid, mapping);

	if (err >= 0)
		err = module_set__open(discovery->modules, err, mapping->path, -1, &module);
	file.is_known = err != -ENOENT && err != -ESRCH && err != -EMFILE && err != -ENFILE;
	if (err)
		return file;
	file.providers = planner__providers_in(discovery->planner, module);
	module__release(module);
	return file;
}

static struct searched_file search_once(struct discovery *discovery, pid_t tid,
					const struct code_mapping *mapping)
{
	/* With the path, because a deleted file's inode number is soon used again. */
	char *key = xasprintf("%llx %llx %s", (unsigned long long)mapping->device,
			      (unsigned long long)mapping->inode, mapping->path);
	struct searched_file file;
	char *kept;

	if (discovery->files.table.count >= MAX_FILES)
		intern__clear(&discovery->files);
	kept = (char *)intern__bytes(&discovery->files, key, strlen(key), sizeof(file), NULL) +
	       strlen(key);
	free(key);
	memcpy(&file, kept, sizeof(file));
	if (!file.is_known)
		file = search_file(discovery, tid, mapping);
	memcpy(kept, &file, sizeof(file));
	return file;
}

static bool is_wanted(const struct discovery *discovery, provider_mask present)
{
	for (size_t i = 0; i < provider_count; i++)
		if (present & discovery->wanted & 1U << i &&
		    !provider_choice__excludes(&discovery->options.providers, i, present))
			return true;
	return false;
}

static enum choice judge_process(struct discovery *discovery, pid_t tid)
{
	enum choice result = CHOICE_OTHER;
	struct code_mapping *mappings;
	provider_mask present = 0;
	size_t count;

	if (proc__code_mappings(tid, &mappings, &count))
		return CHOICE_NONE;
	for (size_t i = 0; i < count && result != CHOICE_WANTED; i++) {
		struct searched_file file;

		if (!mappings[i].inode || !mappings[i].path)
			continue;
		file = search_once(discovery, tid, &mappings[i]);
		present |= file.providers;
		if (!file.is_known)
			result = CHOICE_NONE;
		else if (is_wanted(discovery, present))
			result = CHOICE_WANTED;
	}
	code_mappings__free(mappings, count);
	return result;
}

static bool matches(const regex_t *pattern, pid_t tid)
{
	char path[32], line[MAX_COMMAND_LINE];
	ssize_t length;
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/cmdline", tid);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return false;
	length = read(fd, line, sizeof(line) - 1);
	close(fd);
	while (length > 0 && !line[length - 1])
		length--;
	if (length <= 0)
		return false;
	for (ssize_t i = 0; i < length; i++)
		if (!line[i])
			line[i] = ' ';
	line[length] = '\0';
	return !regexec(pattern, line, 0, NULL, 0);
}

static uint64_t code_kib(pid_t tid)
{
	static const char *const keys[] = { "\nVmExe:", "\nVmLib:" };
	uint64_t total = 0;
	char *text;

	if (proc_file__read_task(tid, "status", &text))
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		const char *line = strstr(text, keys[i]);

		total += line ? strtoull(line + strlen(keys[i]), NULL, 10) : 0;
	}
	free(text);
	return total;
}

/* Returns a thread that has the address space, or 0. */
static pid_t read_size(struct candidate *candidate, uint64_t *virtual_size)
{
	struct task_stat stat;
	pid_t tid = candidate->pid;

	if (proc_file__read_stat(tid, tid, &stat))
		return 0;
	candidate->is_kernel_thread = stat.flags & PF_KTHREAD;
	if (!stat.virtual_size && (proc__live_thread(candidate->pid, &tid) ||
				   proc_file__read_stat(candidate->pid, tid, &stat)))
		return 0;
	*virtual_size = stat.virtual_size;
	return tid;
}

static void judge_if_changed(struct discovery *discovery, struct candidate *candidate, pid_t tid,
			     uint64_t virtual_size)
{
	uint64_t code;

	if (candidate->choice != CHOICE_NONE && virtual_size == candidate->virtual_size)
		return;
	code = code_kib(tid);
	if (candidate->choice == CHOICE_NONE || code != candidate->code_kib)
		candidate->choice = judge_process(discovery, tid);
	candidate->virtual_size = virtual_size;
	candidate->code_kib = code;
}

static void look_at(struct discovery *discovery, struct candidate *candidate)
{
	const struct follower *follower = &discovery->follower;
	uint64_t virtual_size;
	pid_t tid;

	if (candidate->is_kernel_thread || follower->follows(follower->context, candidate->pid))
		return;
	tid = read_size(candidate, &virtual_size);
	if (!tid)
		return;
	judge_if_changed(discovery, candidate, tid, virtual_size);
	/* One that does not match is asked again: servers rename their workers once they run. */
	if (candidate->choice == CHOICE_WANTED &&
	    (!discovery->options.match || matches(discovery->options.match, tid)))
		follower->follow(follower->context, candidate->pid);
}

static void forget_unlisted(struct discovery *discovery)
{
	const struct follower *follower = &discovery->follower;
	void **candidates = table__values(&discovery->candidates);

	for (size_t i = 0, count = discovery->candidates.count; i < count; i++) {
		struct candidate *candidate = candidates[i];

		/* A walk can miss a process that moves between cgroups under it, but not twice. */
		if (discovery->listing - candidate->listing < 2)
			continue;
		if (follower->follows(follower->context, candidate->pid))
			follower->drop(follower->context, candidate->pid);
		free(table__take(&discovery->candidates, (uint64_t)candidate->pid));
	}
	free(candidates);
}

void discovery__list(struct discovery *discovery)
{
	const char *cgroup = discovery->options.cgroup;
	size_t count = 0;
	pid_t *pids = NULL;
	int err;

	if (discovery->next < discovery->count)
		return;
	err = cgroup ? proc__cgroup_members(cgroup, &pids, &count) : proc__all(&pids, &count);
	/* A service's cgroup goes and comes with each restart. */
	if (err && err != -ENOENT)
		return;
	free(discovery->pids);
	discovery->pids = pids;
	discovery->count = count;
	discovery->next = 0;
	discovery->listing++;
	for (size_t i = 0; i < count; i++) {
		struct candidate *candidate = table__get(&discovery->candidates, (uint64_t)pids[i]);

		if (!candidate) {
			candidate = xcalloc(1, sizeof(*candidate));
			candidate->pid = pids[i];
			table__put(&discovery->candidates, (uint64_t)pids[i], candidate);
		}
		candidate->listing = discovery->listing;
	}
	forget_unlisted(discovery);
}

bool discovery__work(struct discovery *discovery)
{
	uint64_t start = now_ns();

	while (discovery->next < discovery->count && now_ns() - start < WORK_SLICE_NS) {
		pid_t pid = discovery->pids[discovery->next++];
		struct candidate *candidate = table__get(&discovery->candidates, (uint64_t)pid);

		if (start >= candidate->postponed_ns)
			look_at(discovery, candidate);
	}
	return discovery->next < discovery->count;
}

bool discovery__is_done(const struct discovery *discovery)
{
	return discovery->listing && discovery->next == discovery->count;
}

void discovery__postpone(struct discovery *discovery, pid_t pid, uint64_t until_ns)
{
	struct candidate *candidate = table__get(&discovery->candidates, (uint64_t)pid);

	if (candidate)
		candidate->postponed_ns = until_ns;
}
