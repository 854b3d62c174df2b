#include "sandbox.h"

#include <errno.h>
#include <mntent.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "target/proc.h"
#include "target/proc_cgroup.h"

#define ID "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define OUTER_ID "ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff"
#define ODD_NAME "a) Z 1\nTgid:\t1\n"
#define PAGE ((size_t)sysconf(_SC_PAGESIZE))

/* Children report ids through the first pipe, and live until the second is closed. */
static int reports[2], lifeline[2];

static void report(pid_t id)
{
	if (write(reports[1], &id, sizeof(id)) != sizeof(id))
		_exit(1);
}

static pid_t next_report(void)
{
	pid_t id = 0;

	assert_int_equal(read(reports[0], &id, sizeof(id)), sizeof(id));
	return id;
}

static void linger(void)
{
	char byte;

	while (read(lifeline[0], &byte, 1) > 0)
		continue;
	while (wait(NULL) > 0)
		continue;
	_exit(0);
}

static pid_t start_child(void (*body)(void))
{
	pid_t pid;

	assert_int_equal(pipe(reports) || pipe(lifeline), 0);
	pid = fork();
	if (!pid) {
		close(lifeline[1]);
		prctl(PR_SET_NAME, ODD_NAME);
		body();
		linger();
	}
	close(reports[1]);
	close(lifeline[0]);
	return pid;
}

static void stop_child(pid_t pid)
{
	close(reports[0]);
	close(lifeline[1]);
	assert_int_equal(waitpid(pid, NULL, 0), pid);
}

static void fork_two_generations(void)
{
	for (int i = 0; i < 2 && !fork(); i++)
		report(getpid());
}

static char *map_code(const char *path, size_t pages)
{
	int fd = open(path, O_RDONLY);
	char *code = mmap(NULL, pages * PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 3 * PAGE);

	close(fd);
	if (code == MAP_FAILED && errno == EPERM)
		skip(); /* mounted noexec */
	assert_ptr_not_equal(code, MAP_FAILED);
	return code;
}

/* The path lasts until the next call. */
static struct code_mapping mapping_at(pid_t tid, const void *address)
{
	static char path[256];
	struct code_mapping *mappings, found = { 0 };
	size_t count;

	assert_int_equal(proc__code_mappings(tid, &mappings, &count), 0);
	for (size_t i = 0; i < count; i++) {
		assert_true(!i || mappings[i - 1].end <= mappings[i].start);
		if (mappings[i].start == (uintptr_t)address) {
			found = mappings[i];
			snprintf(path, sizeof(path), "%s", found.path);
		}
	}
	code_mappings__free(mappings, count);
	found.path = path;
	return found;
}

static void names_the_containers_of_each_runtime(void **state)
{
	static const char *const cases[][2] = {
		{ "/docker/" ID, ID },
		{ "/system.slice/docker-" ID ".scope", ID },
		{ "/kubepods/burstable/pod0f3c-11aa/" ID, ID },
		{ "/kubepods.slice/kubepods-pod1.slice/cri-containerd-" ID ".scope", ID },
		{ "/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:" ID, ID },
		{ "/kubepods.slice/crio-" ID ".scope", ID },
		{ "/machine.slice/libpod-" ID ".scope/container", ID },
		{ "/isulad/" ID, ID },
		{ "/../docker-" ID ".scope", ID },
		{ "/docker/" OUTER_ID "/kubepods/" ID, ID },
		{ "/machine.slice/libpod-conmon-" ID ".scope", "" },
		{ "/docker/" ID "0", "" },
		{ "/docker/x" ID, "" },
		{ "/user.slice", "" },
		{ "/", "" },
	};
	static const char *const layouts[][2] = {
		{ "0::", "\n" },
		{ "9:rdma:/\n4:cpu,cpuacct:", "\n0::/\n" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		for (size_t l = 0; l < ARRAY_SIZE(layouts); l++) {
			char *text = xasprintf("%s%s%s", layouts[l][0], cases[i][0], layouts[l][1]);
			struct proc_identity identity;

			proc_cgroup__describe(text, &identity);
			assert_string_equal(identity.cgroup, cases[i][0]);
			assert_string_equal(identity.container_id, cases[i][1]);
			free(text);
		}
	}
}

static void prefers_the_unified_path_but_takes_the_id_from_any(void **state)
{
	struct proc_identity identity;

	(void)state;
	proc_cgroup__describe("5:pids:/a\n4:memory:/docker/" ID "\n0::/b.service\n", &identity);
	assert_string_equal(identity.cgroup, "/b.service");
	assert_string_equal(identity.container_id, ID);
}

static void lists_descendants_parents_first_whatever_their_names(void **state)
{
	pid_t child = start_child(fork_two_generations), second = next_report();
	pid_t third = next_report(), roots[] = { getpid(), second }, *pids;
	struct proc_identity identity;
	size_t count;

	(void)state;
	assert_int_equal(proc__descendants(roots, 1, &pids, &count), 0);
	assert_int_equal(count, 3);
	assert_memory_equal(pids, ((pid_t[]){ child, second, third }), 3 * sizeof(pid_t));
	free(pids);
	assert_int_equal(proc__descendants(roots, 2, &pids, &count), 0);
	assert_int_equal(count, 2);
	assert_memory_equal(pids, ((pid_t[]){ child, third }), 2 * sizeof(pid_t));
	free(pids);

	assert_int_equal(proc__identity(third, &identity), 0);
	assert_int_equal(identity.pid, third);
	assert_int_equal(identity.ns_pid, third);
	assert_string_equal(identity.comm, ODD_NAME);
	stop_child(child);
}

static void fork_into_pid_namespace(void)
{
	pid_t pid = unshare(CLONE_NEWPID) ? -1 : fork();

	if (pid)
		report(pid);
}

static void knows_the_id_inside_a_pid_namespace(void **state)
{
	pid_t child = start_child(fork_into_pid_namespace), inner = next_report();
	struct proc_identity identity;
	int err = proc__identity(inner, &identity);

	(void)state;
	stop_child(child);
	if (inner < 0)
		skip();
	assert_int_equal(err, 0);
	assert_int_equal(identity.pid, inner);
	assert_int_equal(identity.ns_pid, 1);
}

static void assert_gone(pid_t pid)
{
	struct code_mapping *mappings, mapping = { .start = PAGE, .end = 2 * PAGE, .inode = 1 };
	uint64_t bytes;
	size_t count;
	pid_t tid;

	assert_int_equal(proc__live_thread(pid, &tid), -ESRCH);
	assert_int_equal(proc__rss(pid, &bytes), -ESRCH);
	assert_int_equal(proc__open_root(pid), -ESRCH);
	assert_int_equal(proc__code_mappings(pid, &mappings, &count), -ESRCH);
	assert_int_equal(proc__open_mapping(pid, &mapping), -ESRCH);
}

static void a_dead_process_is_gone_reaped_or_not(void **state)
{
	struct proc_identity identity;
	siginfo_t info;
	pid_t pid;

	(void)state;
	require_root();
	pid = fork();
	if (!pid)
		_exit(0);
	assert_int_equal(waitid(P_PID, pid, &info, WEXITED | WNOWAIT), 0);
	assert_gone(pid);
	assert_int_equal(waitpid(pid, NULL, 0), pid);
	assert_gone(pid);
	assert_int_equal(proc__identity(pid, &identity), -ESRCH);
}

static void *outlive_main_thread(void *main_thread)
{
	prctl(PR_SET_NAME, "worker");
	pthread_join((pthread_t)main_thread, NULL);
	report(gettid());
	linger();
	return NULL;
}

static void exit_main_thread(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, outlive_main_thread, (void *)pthread_self());
	syscall(SYS_exit, 0);
}

static void reads_a_process_whose_main_thread_has_exited(void **state)
{
	struct proc_identity identity;
	struct code_mapping mapping;
	pid_t child, worker, tid;
	char *code;

	(void)state;
	require_root();
	put_file("lib.so", "code");
	code = map_code("lib.so", 1);
	child = start_child(exit_main_thread);
	worker = next_report();

	assert_int_equal(proc__live_thread(child, &tid), 0);
	assert_int_equal(tid, worker);
	assert_int_equal(proc__identity(worker, &identity), 0);
	assert_int_equal(identity.pid, child);
	assert_int_equal(identity.ns_pid, child);
	assert_string_equal(identity.comm, ODD_NAME);
	mapping = mapping_at(worker, code);
	assert_string_equal(take_text(proc__open_mapping(worker, &mapping)), "code");
	stop_child(child);
	munmap(code, PAGE);
}

static void describes_a_running_process(void **state)
{
	int root = proc__open_root(getpid());
	struct stat opened, expected;
	uint64_t bytes;
	pid_t tid;

	(void)state;
	assert_int_equal(proc__live_thread(getpid(), &tid), 0);
	assert_int_equal(tid, getpid());
	assert_int_equal(fstat(root, &opened), 0);
	assert_int_equal(stat("/", &expected), 0);
	assert_int_equal(opened.st_ino, expected.st_ino);
	close(root);
	/* The kernel's own count is approximate. */
	assert_int_equal(proc__rss(tid, &bytes), 0);
	assert_int_equal(bytes % PAGE, 0);
	assert_in_range(bytes, 64 << 10, 512 << 20);
}

static void a_resident_word_is_read_and_no_page_is_faulted_in(void **state)
{
	uint64_t *own =
		mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	uint64_t *shared =
		mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	unsigned char is_resident;
	uint64_t word;

	(void)state;
	assert_false(proc__read_resident_word(getpid(), (uintptr_t)&own[1], &word));
	assert_int_equal(mincore(own, PAGE, &is_resident), 0);
	assert_false(is_resident & 1);
	own[1] = shared[1] = 77;
	assert_true(proc__read_resident_word(getpid(), (uintptr_t)&own[1], &word));
	assert_int_equal(word, 77);
	assert_false(proc__read_resident_word(getpid(), (uintptr_t)&shared[1], &word));
	munmap(own, PAGE);
	munmap(shared, PAGE);
}

static void paths_are_exact_before_and_after_deletion(void **state)
{
	static const char *const names[] = { "lib.so", " two  words ", "new\nline", "not\\012one",
					     "lib.so (deleted)" };

	for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
		char *path = xasprintf("%s/%s", (char *)*state, names[i]), *code;
		struct code_mapping mapping;
		struct stat status;

		put_file(path, "code");
		assert_int_equal(stat(path, &status), 0);
		code = map_code(path, 2);
		mapping = mapping_at(getpid(), code);
		assert_string_equal(mapping.path, path);
		assert_int_equal(mapping.end, (uintptr_t)code + 2 * PAGE);
		assert_int_equal(mapping.offset, 3 * PAGE);
		assert_int_equal(mapping.inode, status.st_ino);
		unlink(path);
		assert_string_equal(mapping_at(getpid(), code).path, path);
		munmap(code, 2 * PAGE);
		free(path);
	}
}

static void lists_anonymous_code_but_no_data(void **state)
{
	char *pages = mmap(NULL, 3 * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct code_mapping mapping;

	(void)state;
	assert_int_equal(mprotect(pages + PAGE, PAGE, PROT_READ | PROT_EXEC), 0);
	assert_int_equal(mapping_at(getpid(), pages + 2 * PAGE).end, 0);
	mapping = mapping_at(getpid(), pages + PAGE);
	assert_int_equal(mapping.end, (uintptr_t)pages + 2 * PAGE);
	assert_int_equal(mapping.inode, 0);
	assert_string_equal(mapping.path, "");
	assert_int_equal(proc__open_mapping(getpid(), &mapping), -ENOENT);
	munmap(pages, 3 * PAGE);
}

static void opens_the_mapped_file_and_no_other(void **state)
{
	struct code_mapping mapping;
	char *code;
	int fd;

	(void)state;
	require_root();
	put_file("lib.so", "old");
	code = map_code("lib.so", 2);
	mapping = mapping_at(getpid(), code);
	put_file("update", "new");
	assert_int_equal(rename("update", "lib.so"), 0);
	assert_string_equal(take_text(proc__open_mapping(getpid(), &mapping)), "old");

	assert_int_equal(mprotect(code, PAGE, PROT_READ), 0);
	assert_string_equal(take_text(proc__open_mapping(getpid(), &mapping)), "old");

	fd = open("lib.so", O_RDONLY);
	assert_ptr_equal(mmap(code, 2 * PAGE, PROT_EXEC, MAP_PRIVATE | MAP_FIXED, fd, 0), code);
	close(fd);
	assert_int_equal(proc__open_mapping(getpid(), &mapping), -ENOENT);
	munmap(code, 2 * PAGE);
}

static void never_opens_a_device(void **state)
{
	struct code_mapping mapping;
	char *code;

	(void)state;
	require_root();
	code = map_code("/dev/zero", 1);
	mapping = mapping_at(getpid(), code);
	assert_int_equal(proc__open_mapping(getpid(), &mapping), -ENODEV);
	munmap(code, PAGE);
}

static void join_cgroup(const char *directory, pid_t pid)
{
	char *path = xasprintf("%s/cgroup.procs", directory), *text = xasprintf("%d", pid);

	put_file(path, text);
	free(text);
	free(path);
}

static void check_members(const char *top)
{
	char *middle = xasprintf("%s/.a", top), *leaf = xasprintf("%s/.a/b c", top);
	pid_t child = start_child(fork_two_generations), second = next_report(), *pids;
	size_t count;

	next_report();
	join_cgroup(top, second);
	join_cgroup(leaf, child);
	assert_int_equal(proc__cgroup_members(top, &pids, &count), 0);
	assert_int_equal(count, 2);
	assert_int_equal(pids[0], child < second ? child : second);
	assert_int_equal(pids[1], child < second ? second : child);
	free(pids);
	assert_int_equal(proc__cgroup_members(middle, &pids, &count), 0);
	assert_int_equal(count, 1);
	assert_int_equal(pids[0], child);
	free(pids);

	stop_child(child);
	assert_int_equal(rmdir(leaf) || rmdir(middle) || rmdir(top), 0);
	free(leaf);
	free(middle);
}

static void lists_the_members_of_nested_cgroups(void **state)
{
	FILE *mounts = setmntent("/proc/self/mounts", "r");
	const struct mntent *mount;
	int checked = 0;

	(void)state;
	while ((mount = getmntent(mounts))) {
		bool is_v1 = !strcmp(mount->mnt_type, "cgroup") && hasmntopt(mount, "pids");
		char *top = xasprintf("%s/memscope-unit-%d", mount->mnt_dir, getpid());

		if ((is_v1 || !strcmp(mount->mnt_type, "cgroup2")) && !mkdir(top, 0755)) {
			check_members(top);
			checked++;
		}
		free(top);
	}
	endmntent(mounts);
	if (!checked)
		skip();
}

static void an_ordinary_directory_is_no_cgroup(void **state)
{
	size_t count;
	pid_t *pids;

	put_file("cgroup.procs", "1\n");
	assert_int_equal(proc__cgroup_members(*state, &pids, &count), -ENOTDIR);
	assert_int_equal(proc__cgroup_members("missing", &pids, &count), -ENOENT);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(names_the_containers_of_each_runtime),
		cmocka_unit_test(prefers_the_unified_path_but_takes_the_id_from_any),
		cmocka_unit_test(lists_descendants_parents_first_whatever_their_names),
		cmocka_unit_test(knows_the_id_inside_a_pid_namespace),
		cmocka_unit_test(a_dead_process_is_gone_reaped_or_not),
		sandboxed_test(reads_a_process_whose_main_thread_has_exited),
		cmocka_unit_test(describes_a_running_process),
		cmocka_unit_test(a_resident_word_is_read_and_no_page_is_faulted_in),
		sandboxed_test(paths_are_exact_before_and_after_deletion),
		cmocka_unit_test(lists_anonymous_code_but_no_data),
		sandboxed_test(opens_the_mapped_file_and_no_other),
		cmocka_unit_test(never_opens_a_device),
		cmocka_unit_test(lists_the_members_of_nested_cgroups),
		sandboxed_test(an_ordinary_directory_is_no_cgroup),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
