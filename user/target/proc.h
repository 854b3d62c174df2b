/* What /proc says about a process. Ids are those of the tracer's PID namespace. Any call may find
 * the process gone, and then returns -ESRCH. A @tid may be that of any live thread.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct proc_identity {
	pid_t pid;    /* the thread group, whichever thread was asked about */
	pid_t ns_pid; /* as the process sees itself */
	char comm[64];
	char cgroup[512];      /* the unified path, or else the first telling v1 path */
	char container_id[65]; /* empty if the cgroup names none */
};

int proc__identity(pid_t tid, struct proc_identity *identity);
/* The main thread first, then the others by age, in a list that the caller frees. */
int proc__threads(pid_t pid, pid_t **tids, size_t *count);
/* A thread that still has the address space: the main one if it can, else the oldest. */
int proc__live_thread(pid_t pid, pid_t *tid);
int proc__rss(pid_t tid, uint64_t *bytes);
/* Returns an O_PATH descriptor of the process's root directory. */
int proc__open_root(pid_t tid);

/* Reads the process's memory, without stopping it or changing any of it. */
int proc__read_memory(pid_t tid, uint64_t address, void *buffer, size_t size);
/* 0 if it cannot be read. */
uint64_t proc__read_word(pid_t tid, uint64_t address);
/* Reads an aligned word only from an anonymous page that is resident, so it faults nothing in. */
bool proc__read_resident_word(pid_t tid, uint64_t address, uint64_t *word);
/* Cuts a string that is too long. @text is terminated even after a failure. */
int proc__read_text(pid_t tid, uint64_t address, char *text, size_t size);

/* Lists that the caller frees. Descendants come parents first, without the roots, in one pass. */
int proc__descendants(const pid_t *roots, size_t root_count, pid_t **pids, size_t *count);
int proc__all(pid_t **pids, size_t *count);
/* Members of a cgroupfs directory (v1 or v2) and of those below it. -ENOTDIR if it is not one. */
int proc__cgroup_members(const char *path, pid_t **pids, size_t *count);

struct code_mapping {
	uint64_t start, end, offset;
	uint64_t device, inode; /* as the maps file has them; inode 0 for anonymous code */
	char *path;		/* without " (deleted)" */
};

/* The executable mappings, by address. */
int proc__code_mappings(pid_t tid, struct code_mapping **mappings, size_t *count);
void code_mappings__free(struct code_mapping *mappings, size_t count);
/* Opens the very file that is mapped, whatever became of its name. Returns -ENOENT if no file is
 * mapped any more, and -ENODEV for a device, FIFO or empty file, which it never opens.
 */
int proc__open_mapping(pid_t tid, const struct code_mapping *mapping);
