/* The command line: defaults, lists, units and the wording of refusals. */
#include "sandbox.h"

#include <errno.h>

#include "cli/parser.h"
#include "trace/writer.h"
#include "util/clock.h"

static struct options options;
static const char *complaint;

/* Words are separated by single spaces. The result lasts until the next call. */
static int parse(const char *arguments)
{
	static char line[256], *argv[32];
	int argc = 0, saved = begin_capture(), err;

	snprintf(line, sizeof(line), "memscope-bpf%s%s", *arguments ? " " : "", arguments);
	for (char *rest = line; rest;)
		argv[argc++] = strsep(&rest, " ");
	argv[argc] = NULL;
	options__clear(&options);
	err = options__parse(&options, argc, argv);
	complaint = end_capture(saved);
	return err;
}

static void accept_line(const char *arguments)
{
	int err = parse(arguments);

	assert_string_equal(complaint, "");
	assert_int_equal(err, 0);
}

static void has_the_documented_defaults(void **state)
{
	(void)state;
	accept_line("-p 1");
	assert_int_equal(options.command, COMMAND_TRACE);
	assert_int_equal(options.emit, EMIT_EVENT | EMIT_BLOCK);
	assert_int_equal(options.duration_ns, 0);
	assert_int_equal(options.snapshot_interval_ns, 10 * NS_PER_SECOND);
	assert_int_equal(options.capture.programs.ring_size, 16 << 20);
	assert_string_equal(options.capture.proc_root, "/proc");
	assert_true(options.capture.providers.automatic);
	assert_true(options.capture.programs.native_stacks);
	assert_true(options.capture.programs.python_stacks);
	assert_true(options.capture.programs.follow_children);
	assert_null(options.output);
	assert_null(options.argv);
}

static void gathers_lists_and_repeats(void **state)
{
	const pid_t pids[] = { 7, 8, 9, 2147483647 };
	const char *names[MAX_PROVIDERS + 1];

	(void)state;
	accept_line("-p 7,8\n9\n --pid=2147483647 --emit Block --emit allocation --stacks none "
		    "--probes GGML --debug-dir a --debug-dir b --no-children");
	assert_int_equal(options.processes.count, ARRAY_SIZE(pids));
	assert_memory_equal(options.processes.pids, pids, sizeof(pids));
	assert_int_equal(options.emit, EMIT_BLOCK | EMIT_ALLOCATION);
	assert_false(options.capture.programs.native_stacks);
	assert_false(options.capture.programs.python_stacks);
	assert_false(options.capture.programs.follow_children);
	assert_false(options.capture.providers.automatic);
	provider_names(options.capture.providers.named, names);
	assert_string_equal(names[0], "ggml");
	assert_null(names[1]);
	assert_string_equal(options.capture.debug_dirs[1], "b");
	assert_null(options.capture.debug_dirs[2]);
}

static void reads_seconds_and_sizes(void **state)
{
	(void)state;
	accept_line("-p 1 -d 0.5 --snapshot-interval 0 --ring-size 1");
	assert_int_equal(options.duration_ns, 500 * NS_PER_MS);
	assert_int_equal(options.snapshot_interval_ns, 0);
	assert_int_equal(options.capture.programs.ring_size, getpagesize());
	accept_line("-p 1 --ring-size 65537");
	assert_int_equal(options.capture.programs.ring_size, 128 << 10);
	accept_line("-p 1 --ring-size 3mb");
	assert_int_equal(options.capture.programs.ring_size, 4 << 20);
	accept_line("-p 1 --ring-size 2.5mb");
	assert_int_equal(options.capture.programs.ring_size, 4 << 20);
	accept_line("-p 1 --ring-size 1GiB");
	assert_int_equal(options.capture.programs.ring_size, 1 << 30);
}

static void every_time_takes_units(void **state)
{
	static const struct {
		const char *text;
		uint64_t ms;
	} cases[] = { { "60", 60000 },	    { "60s", 60000 },	 { "5m", 300000 },
		      { "5MIN", 300000 },   { "250ms", 250 },	 { "1.5h", 5400000 },
		      { "1h30m", 5400000 }, { "2d", 172800000 }, { ".5sec", 500 } };

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		const char *text = cases[i].text;
		uint64_t ns = cases[i].ms * NS_PER_MS;
		char line[128];

		snprintf(line, sizeof(line), "agent -d %s --snapshot-interval %s", text, text);
		accept_line(line);
		assert_int_equal(options.duration_ns, ns);
		assert_int_equal(options.snapshot_interval_ns, ns);
		snprintf(line, sizeof(line), "report x --at %s --from %s --to %s", text, text,
			 text);
		accept_line(line);
		assert_true(options.question.at.is_relative);
		assert_int_equal(options.question.at.ns, ns);
		assert_int_equal(options.inputs.filter.from.ns, ns);
		assert_int_equal(options.inputs.filter.to.ns, ns);
	}
	accept_line("report x --at 1790000000000000001");
	assert_false(options.question.at.is_relative);
	assert_int_equal(options.question.at.ns, 1790000000000000001);
}

static void takes_lists_as_people_type_them(void **state)
{
	const pid_t pids[] = { 1, 2, 3 };
	const char *names[MAX_PROVIDERS + 1];

	(void)state;
	accept_line("-p 1 2 3 --probes Torch_NPU, ggml --emit python-trace");
	assert_int_equal(options.processes.count, 3);
	assert_memory_equal(options.processes.pids, pids, sizeof(pids));
	assert_int_equal(options.emit, EMIT_PYTHON_TRACE);
	provider_names(options.capture.providers.named, names);
	assert_string_equal(names[0], "torch-npu");
	assert_string_equal(names[1], "ggml");

	put_file("4", "");
	accept_line("report -p 1 2 3 4 --device 0 1 - -- --json");
	assert_int_equal(options.inputs.filter.pid_count, 3);
	assert_memory_equal(options.inputs.filter.pids, pids, sizeof(pids));
	assert_int_equal(options.inputs.filter.device_count, 2);
	assert_int_equal(options.inputs.count, 3);
	assert_string_equal(options.inputs.paths[0], "4");
	assert_string_equal(options.inputs.paths[1], "-");
	assert_string_equal(options.inputs.paths[2], "--json");
}

static void the_agent_has_defaults_of_its_own(void **state)
{
	(void)state;
	accept_line("agent");
	assert_int_equal(options.capture.programs.ring_size, 4 << 20);
	assert_true(options.capture.max_overhead == 0.01);
	assert_false(options.capture.programs.follow_children);
	assert_int_equal(options.agent.record_size, 1 << 30);
	assert_int_equal(options.agent.max_memory, 256 << 20);
}

static void leaves_a_commands_options_to_it(void **state)
{
	(void)state;
	accept_line("-o out -- server -p 80");
	assert_int_equal(options.processes.count, 0);
	assert_string_equal(options.output, "out");
	assert_string_equal(options.argv[0], "server");
	assert_string_equal(options.argv[2], "80");
	assert_null(options.argv[3]);
}

static void needs_no_target_but_to_trace(void **state)
{
	(void)state;
	accept_line("doctor");
	assert_int_equal(options.command, COMMAND_DOCTOR);
	accept_line("-h");
	assert_true(options.wants_help);
	accept_line("agent -h --listen :0");
	assert_true(options.wants_help);
	assert_int_equal(options.command, COMMAND_AGENT);
	accept_line("--version");
	assert_true(options.wants_version);
}

static void refuses_in_one_line_that_names_the_fault(void **state)
{
	static const char *const cases[][2] = {
		{ "", "nothing to trace" },
		{ "--", "nothing to trace" },
		{ "-p", "-p needs a value" },
		{ "-p 1 --emit", "--emit needs a value" },
		{ "-p ,", "','" },
		{ "-p 1,2x", "'2x'" },
		{ "-p -1", "'-1'" },
		{ "-p 0", "'0'" },
		{ "-p 4294967297", "'4294967297'" },
		{ "-p 1 -d 0", "'0'" },
		{ "-p 1 -d nan", "'nan'" },
		{ "-p 1 -d 1e30", "'1e30'" },
		{ "-p 1 -d 5x", "'5x'" },
		{ "-p 1 -d 1h30", "'1h30'" },
		{ "-p 1 -d 1m-5s", "'1m-5s'" },
		{ "-p 1 -d m", "'m'" },
		{ "-p 1 -d 1.2.3", "'1.2.3'" },
		{ "-p 1 --snapshot-interval 0.1ms", "'0.1ms'" },
		{ "-p 1 --ring-size 0", "'0'" },
		{ "-p 1 --ring-size -1", "'-1'" },
		{ "-p 1 --ring-size 1025M", "'1025M'" },
		{ "-p 1 --ring-size 17179869185G", "'17179869185G'" },
		{ "-p 1 --ring-size 1Kx", "'1Kx'" },
		{ "-p 1 --probes ggml,abacus", "'abacus'" },
		{ "-p 1 --emit sparks", "'sparks'" },
		{ "-p 1 --stacks tall", "'tall'" },
		{ "-p 1 --snapshot-interval -1", "'-1'" },
		{ "-p 1 --max-overhead 101", "'101'" },
		{ "-p 1 -zh", "unknown option -z" },
		{ "-p 1 --zeal", "unknown option --zeal" },
		{ "--emit=block -zh", "unknown option -z" },
		{ "--no-children=1", "--no-children takes no value" },
		{ "-o -- true", "-o needs a value" },
		{ "-p 1 --listen 127.0.0.1:1", "--listen is an option of agent, not of tracing" },
		{ "doctor -d 5",
		  "--duration is an option of tracing, top and agent, not of doctor" },
		{ "agent --no-children", "of tracing, top, inspect and doctor, not of agent" },
		{ "agent --to 5", "--to is an option of report, diff and export, not of agent" },
		{ "report x -o",
		  "--output is an option of tracing, top, inspect and export, not of report" },
		{ "diff x y --html z", "--html is an option of report, not of diff" },
		{ "export x -o y", "give --format" },
		{ "report x --type ,", "','" },
		{ "agent --match a --match (", "--match: cannot use '('" },
		{ "agent --max-memory 1,5G", "a size from" },
		{ "docter", "unexpected argument 'docter'; put a command to start after --" },
		{ "-p 7 -d 1 8", "'8'; give process ids after -p" },
		{ "doctor 8", "'8'; give process ids after -p" },
		{ "doctor server", "'server'; see --help" },
		{ "-p 1 doctor", "'doctor'; a subcommand comes first" },
		{ "-p 1 report", "'report'; a subcommand comes first" },
		{ "-p 1 -- true", "not both" },
		{ "doctor -- true", "doctor starts no command" },
	};

	(void)state;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		if (parse(cases[i][0]) != -EINVAL || !strstr(complaint, cases[i][1]))
			fail_msg("'%s' gave '%s'", cases[i][0], complaint);
		assert_int_equal(strcspn(complaint, "\n") + 1, strlen(complaint));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(has_the_documented_defaults),
		cmocka_unit_test(gathers_lists_and_repeats),
		cmocka_unit_test(reads_seconds_and_sizes),
		cmocka_unit_test(every_time_takes_units),
		sandboxed_test(takes_lists_as_people_type_them),
		cmocka_unit_test(the_agent_has_defaults_of_its_own),
		cmocka_unit_test(leaves_a_commands_options_to_it),
		cmocka_unit_test(needs_no_target_but_to_trace),
		cmocka_unit_test(refuses_in_one_line_that_names_the_fault),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
