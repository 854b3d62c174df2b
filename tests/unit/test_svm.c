#include "sandbox.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "target/svm.h"

#define SUMMARY "svm/task/42/summary"
#define V2_PREAMBLE "Svm page cnt stats:\nhostpid=42; devid=0\n\ntask status stats:\nstatus=0\n"
#define TABLE                                                                \
	"\nMem stats(Bytes):\nDevid   Mem_type   Module_name   Module_id   " \
	"Current_alloced_size    Alloced_peak_size       Alloc_cnt       Free_cnt\n"
#define ROW(device, type, bytes) device "    " type "   APP   33   " bytes "   99999   7   2   \n"
#define V2_ROW(device, bytes) ROW(device, "MEM_DEV_HUGE_HBM", bytes)
#define V3_ROW(device, bytes) ROW(device, "MMS_TYPE_HPAGE", bytes)
#define INITIAL_PID_NAMESPACE 0xeffffffcU

static struct driver_usage usage;

/* Logical devices 0 and 1 are the host's 5 and 1100. */
static int read_usage(void)
{
	struct device_ids ids;

	memset(&ids, 0xff, sizeof(ids));
	ids.host[0] = 5;
	ids.host[1] = 1100;
	return svm__read_usage(".", 42, &ids, &usage);
}

static void assert_listed(size_t expected)
{
	size_t count = 0;

	for (size_t i = 0; i < MAX_DEVICES; i++)
		count += usage.listed[i];
	assert_int_equal(count, expected);
}

static void v2_adds_up_device_rows_by_logical_id(void **state)
{
	(void)state;
	put_file(SUMMARY, V2_PREAMBLE TABLE ROW("NA", "HOST_MEM", "512") V2_ROW("dev0", "4096")
				  V2_ROW("dev5", "0") V2_ROW("dev0", "68719476736"));
	assert_int_equal(read_usage(), 0);
	assert_int_equal(usage.bytes[0], 68719480832);
	assert_int_equal(usage.bytes[5], 0);
	assert_true(usage.listed[0] && usage.listed[5]);
	assert_listed(2);

	put_file(SUMMARY, V2_PREAMBLE TABLE);
	assert_int_equal(read_usage(), 0);
	assert_listed(0);
}

static void v3_maps_host_ids_back_and_counts_each_device_once(void **state)
{
	(void)state;
	put_file("svm/dev-5_inst-0/task-42_id-0/mms",
		 TABLE V3_ROW("dev5", "1") V3_ROW("dev5", "2"));
	put_file("svm/dev-5_inst-0/task-42_id-3/mms",
		 TABLE V3_ROW("dev5", "1") V3_ROW("dev5", "2"));
	put_file("svm/dev-5_inst-7/task-42_id-0/mms",
		 TABLE V3_ROW("dev5", "1") V3_ROW("dev5", "2"));
	put_file("svm/dev-5_inst-0/task-421_id-1/mms", TABLE V3_ROW("dev5", "100"));
	put_file("svm/dev-1100_inst-1/task-42_id-0/mms", TABLE V3_ROW("dev1100", "8192"));
	put_file("svm/dev-65_inst-2/task-42_id-0/mms", TABLE V3_ROW("dev65", "555"));
	put_file("svm/dev-6_inst-3/task-7_id-0/mms", TABLE V3_ROW("dev6", "777"));
	mkdir("uda", 0755);
	assert_int_equal(read_usage(), 0);
	assert_int_equal(usage.bytes[0], 3);
	assert_int_equal(usage.bytes[1], 8192);
	assert_listed(2);

	put_file("svm/dev-6_inst-3/task-42_id-1/mms", TABLE V3_ROW("dev6", "1"));
	assert_int_equal(read_usage(), -ENODATA);
}

static void v3_without_uda_keeps_the_ids(void **state)
{
	(void)state;
	put_file("svm/dev-5_inst-0/task-42_id-0/mms", TABLE V3_ROW("dev5", "4096"));
	assert_int_equal(read_usage(), 0);
	assert_int_equal(usage.bytes[5], 4096);
	assert_listed(1);
}

static void tells_missing_books_from_hidden_ones(void **state)
{
	(void)state;
	assert_int_equal(read_usage(), -ENOENT);
	put_file("svm/task/7/summary", TABLE);
	put_file("svm/dev-5_inst-0/task-7_id-0/mms", TABLE);
	assert_int_equal(read_usage(), -ENOENT);
	put_file("svm/dev-5_inst-0/task-42_id-1/mms", "");
	assert_int_equal(read_usage(), -ENODATA);
	put_file(SUMMARY, "");
	assert_int_equal(read_usage(), -ENODATA);
}

static void a_damaged_table_gives_no_total(void **state)
{
	static const char *const tables[] = {
		V2_PREAMBLE,
		TABLE V2_ROW("dev0", "1") "dev0 MEM_DEV_HUGE_HBM APP 33 1 1 1 1",
		TABLE V2_ROW("dev0", "1") "dev0 MEM_DEV_HUGE_HBM APP 33 1\n",
		TABLE V2_ROW("dev0", "1 2"),
		TABLE V2_ROW("dev0", "-1"),
		TABLE V2_ROW("dev0", "1k"),
		TABLE V2_ROW("dev0", "18446744073709547520"),
		TABLE V2_ROW("dev0", "9223372036854775807") V2_ROW("dev0", "1"),
		TABLE V2_ROW("dev1024", "1"),
		TABLE V2_ROW("dev", "1"),
		TABLE V2_ROW("npu0", "1"),
	};

	(void)state;
	usage.bytes[0] = 123;
	for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
		put_file(SUMMARY, tables[i]);
		assert_int_equal(read_usage(), -EBADMSG);
		assert_int_equal(usage.bytes[0], 123);
	}
}

static void add_node(pid_t root_tgid, bool is_readers, unsigned int first_host_id)
{
	FILE *file;

	mkdir("uda", 0755);
	file = fopen("uda/namespace_node", "a");
	assert_non_null(file);
	fprintf(file,
		"ns_id 3 identify 1f root_tgid %d dev_num 2 namespace 00000000c0ffee00%s, "
		"udev list:\nlogic_devid udevid\n%8u %8u\n%8u %8u\n\n\n",
		root_tgid, is_readers ? "(#)" : "", 0, first_host_id, 1, first_host_id + 1);
	fclose(file);
}

static void assert_ids(pid_t tid, int expected_err, int first_host_id)
{
	struct device_ids ids = { 0 };

	assert_int_equal(uda__read_device_ids(".", tid, &ids), expected_err);
	assert_int_equal(ids.host[0], first_host_id);
	assert_int_equal(ids.host[1], expected_err ? -1 : first_host_id + 1);
	for (size_t i = 2; i < MAX_DEVICES; i++)
		assert_int_equal(ids.host[i], -1);
}

static void require_host_pids(void)
{
	struct stat status;

	if (stat("/proc/self/ns/pid", &status) || status.st_ino != INITIAL_PID_NAMESPACE)
		skip();
}

static void a_process_takes_its_own_node_before_the_hosts(void **state)
{
	(void)state;
	assert_ids(getpid(), -ENOENT, -1);
	add_node(INT32_MAX, false, 20);
	assert_ids(getpid(), -ENOENT, -1);
	add_node(getppid(), true, 30);
	add_node(1, true, 0);
	assert_ids(getpid(), 0, 0);
	assert_ids(INT32_MAX, -ESRCH, -1);

	require_host_pids();
	add_node(getpid(), true, 1100);
	assert_ids(getpid(), 0, 1100);
}

/* Returns the container's first process, whose child is @worker. Both die with the first. */
static pid_t start_container(pid_t *worker)
{
	int ends[2];
	pid_t first;

	assert_int_equal(pipe(ends), 0);
	first = fork();
	if (!first) {
		pid_t second = unshare(CLONE_NEWNS) ? -1 : fork();

		prctl(PR_SET_PDEATHSIG, SIGKILL);
		if (second <= 0) {
			second = second ? second : getpid();
			if (write(ends[1], &second, sizeof(second)) < 0)
				_exit(1);
		}
		pause();
		_exit(0);
	}
	assert_int_equal(read(ends[0], worker, sizeof(*worker)), sizeof(*worker));
	close(ends[0]);
	close(ends[1]);
	return first;
}

static void a_worker_takes_the_node_of_its_mount_namespace(void **state)
{
	pid_t first, worker;

	(void)state;
	require_host_pids();
	first = start_container(&worker);
	if (worker > 0) {
		add_node(1, true, 0);
		assert_ids(worker, -ENOENT, -1);
		add_node(first, false, 6);
		add_node(getpid(), true, 2);
		assert_ids(worker, 0, 6);
		assert_ids(first, 0, 6);
	}
	kill(first, SIGKILL);
	waitpid(first, NULL, 0);
	if (worker < 0)
		skip();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		sandboxed_test(v2_adds_up_device_rows_by_logical_id),
		sandboxed_test(v3_maps_host_ids_back_and_counts_each_device_once),
		sandboxed_test(v3_without_uda_keeps_the_ids),
		sandboxed_test(tells_missing_books_from_hidden_ones),
		sandboxed_test(a_damaged_table_gives_no_total),
		sandboxed_test(a_process_takes_its_own_node_before_the_hosts),
		sandboxed_test(a_worker_takes_the_node_of_its_mount_namespace),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
