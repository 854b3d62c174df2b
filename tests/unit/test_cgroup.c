/* A process's memory cgroup, in trees of files that are shaped like the kernel's. */
#include "sandbox.h"

#include "inspect/cgroup.h"

#define V2_MOUNT(root) \
	"30 24 0:26 " root " /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
#define OURS "proc/self/root/sys/fs/cgroup"
#define THEIRS "proc/7/root/sys/fs/cgroup"

static void assert_use(uint64_t limit, uint64_t used, uint64_t kills)
{
	struct cgroup *cgroup = cgroup__open("proc", 7);
	uint64_t count;

	assert_non_null(cgroup);
	assert_int_equal(cgroup__use(cgroup).limit, limit);
	assert_int_equal(cgroup__use(cgroup).used, used);
	assert_int_equal(cgroup__oom_kills(cgroup, &count), 0);
	assert_int_equal(count, kills);
	cgroup__close(cgroup);
}

static void the_lowest_limit_on_the_way_up_counts(void **state)
{
	(void)state;
	put_file("proc/7/cgroup", "0::/pods/pod/server\n");
	put_file("proc/self/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" V2_MOUNT("/"));
	put_file(OURS "/pods/memory.max", "9000\n");
	put_file(OURS "/pods/pod/memory.max", "5000\n");
	put_file(OURS "/pods/pod/memory.current", "4000\n");
	put_file(OURS "/pods/pod/memory.stat", "anon 1\ninactive_file 300\nactive_file 200\n");
	put_file(OURS "/pods/pod/server/memory.max", "max\n");
	put_file(OURS "/pods/pod/server/memory.current", "10\n");
	put_file(OURS "/pods/pod/server/memory.events", "oom 5\noom_kill 2\noom_group_kill 1\n");
	assert_use(5000, 3500, 2);
}

static void a_tracer_in_a_container_looks_through_the_targets_mount(void **state)
{
	(void)state;
	put_file("proc/7/cgroup", "0::/../a\\x2db.scope\n");
	put_file("proc/self/mountinfo", V2_MOUNT("/"));
	put_file("proc/self/root/sys/fs/a\\x2db.scope/memory.current", "1\n");
	put_file(OURS "/memory.max", "1\n");
	put_file("proc/7/mountinfo", V2_MOUNT("/../a\\134x2db.scope"));
	put_file(THEIRS "/memory.max", "800\n");
	put_file(THEIRS "/memory.current", "700\n");
	put_file(THEIRS "/memory.events", "oom_kill 0\n");
	assert_use(800, 700, 0);
}

static void a_link_that_the_target_has_put_there_is_not_followed(void **state)
{
	(void)state;
	put_file("proc/7/cgroup", "0::/\n");
	put_file("proc/7/mountinfo", V2_MOUNT("/"));
	put_file(THEIRS "/memory.current", "700\n");
	put_file(THEIRS "/memory.events", "oom_kill 0\n");
	put_file("proc/7/root/secret", "1234\n");
	assert_int_equal(symlink("../../../secret", THEIRS "/memory.max"), 0);
	assert_use(0, 0, 0);
}

static void a_hybrid_host_has_the_controller_in_version_1(void **state)
{
	(void)state;
	put_file("proc/7/cgroup", "5:cpu:/other\n4:hugetlb,memory:/job\n0::/unified\n");
	put_file("proc/self/mountinfo",
		 "31 30 0:27 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n"
		 "32 30 0:28 / /sys/fs/cgroup/m rw - cgroup cgroup rw,hugetlb,memory\n");
	put_file(OURS "/m/memory.limit_in_bytes", "9223372036854771712\n");
	put_file(OURS "/m/job/memory.limit_in_bytes", "9223372036854771712\n");
	put_file(OURS "/m/job/memory.usage_in_bytes", "600\n");
	put_file(OURS "/m/job/memory.stat", "inactive_file 1\ntotal_inactive_file 100\n");
	put_file(OURS "/m/job/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 3\n");
	assert_use(0, 0, 3);
	put_file(OURS "/m/job/memory.limit_in_bytes", "4096\n");
	assert_use(4096, 500, 3);
}

static void a_cgroup_that_no_mount_shows_is_unknown(void **state)
{
	(void)state;
	put_file("proc/7/cgroup", "0::/jobs\nrubbish\n");
	put_file("proc/self/mountinfo", " - \n" V2_MOUNT("/job"));
	put_file(OURS "s/memory.current", "1\n");
	assert_null(cgroup__open("proc", 7));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		sandboxed_test(the_lowest_limit_on_the_way_up_counts),
		sandboxed_test(a_tracer_in_a_container_looks_through_the_targets_mount),
		sandboxed_test(a_link_that_the_target_has_put_there_is_not_followed),
		sandboxed_test(a_hybrid_host_has_the_controller_in_version_1),
		sandboxed_test(a_cgroup_that_no_mount_shows_is_unknown),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
