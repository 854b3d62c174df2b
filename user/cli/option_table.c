#include "cli/option_table.h"

#include "util/mem.h"

#define SETS(name) .field = offsetof(struct options, name)
#define FILES "A FILE is a trace, plain or gzipped, or msMemScope's CSV or database; - is stdin."

/* clang-format off */
const struct command_row command_rows[COMMAND_COUNT] = {
	[COMMAND_TRACE] = { "tracing",
		{ "[OPTION...] -p PID...", "[OPTION...] --cgroup PATH",
		  "[OPTION...] -- COMMAND [ARGUMENT...]" },
		"Says what grows in a running process, what holds it and which line allocates it. The "
		"conclusion goes to stderr, and the trace to stdout as JSON lines unless that is a "
		"terminal. `top` shows it live; `inspect` says what holds the memory now; `doctor` says "
		"what would be probed; `report`, `diff` and `export` read saved traces; `agent` "
		"samples a whole node. Each has a --help of its own." },
	[COMMAND_TOP] = { "top",
		{ "top [OPTION...] -p PID...", "top [OPTION...] --cgroup PATH", "top FILE..." },
		"Shows what grows and what holds it on a full screen, live or from a saved trace." },
	[COMMAND_INSPECT] = { "inspect", { "inspect [OPTION...] -p PID...", "inspect [OPTION...] --cgroup PATH" },
		"Says what holds a process's tensors, arrays and Python objects now, however old they "
		"are. It needs no BPF, only the right to read the process, which it never pauses." },
	[COMMAND_DOCTOR] = { "doctor", { "doctor [OPTION...] [-p PID...]" },
		"Says whether this machine allows tracing and, for each process given, which "
		"functions would be probed. It places no probe." },
	[COMMAND_AGENT] = { "agent", { "agent [OPTION...]" },
		"Samples every process on this node that has something to probe, and serves "
		"/metrics, /report, /debug/pprof/heap, /debug/pprof/allocs and /healthz." },
	[COMMAND_REPORT] = { "report", { "report [OPTION...] FILE..." },
		"Gives a trace's conclusion, its growth and its suspects; with --all, also its peaks, "
		"owners and other tables. " FILES },
	[COMMAND_DIFF] = { "diff",
		{ "diff [OPTION...] BASE COMPARE", "diff [OPTION...] --steps M,N FILE",
		  "diff [OPTION...] FILE FILE FILE..." },
		"Compares two traces, or two steps, by pool, stack, owner and operator. Given more, "
		"it compares their hosts. " FILES },
	[COMMAND_EXPORT] = { "export", { "export --format FORMAT [OPTION...] FILE... -o OUT" },
		"Writes a trace for MindStudio Insight, msMemScope, pprof, Perfetto or "
		"PyTorch's memory viewer. " FILES },
};

const struct option_row option_rows[] = {
	{ .help = "What to trace" },
	{ "pid", 'p', TRACE | TOP | INSPECT | DOCTOR, PIDS, SETS(processes),
	  "running processes, such as 812,813, and their descendants" },
	{ "cgroup", 0, TRACE | TOP | INSPECT | DOCTOR, A_CGROUP, SETS(cgroup),
	  "every process in a cgroup directory, such as a container's" },
	{ "cgroup", 0, AGENT, A_CGROUP, SETS(cgroup),
	  "only processes in or below this cgroup directory" },
	{ "match", 0, AGENT, A_PATTERN, SETS(agent.match),
	  "only those whose command line matches this extended regular expression" },
	{ "no-children", 0, TRACE | TOP | INSPECT | DOCTOR, A_SWITCH, SETS(no_children), "leave descendants out" },
	{ "duration", 'd', TRACE | TOP | AGENT, A_DURATION, SETS(duration_ns),
	  "stop after this long, such as 30, 90s or 5m" },
	{ "probes", 0, LIVE, PROVIDERS, SETS(capture.providers),
	  "what to probe; `doctor -p PID` tells what auto leaves out", "auto" },

	{ .help = "What to write" },
	{ "output", 'o', TRACE, A_FILE, SETS(output),
	  "instead of stdout; a .gz name compresses, and an earlier trace is kept as FILE.old" },
	{ "output", 'o', TOP, A_FILE, SETS(output), "also save the trace; a .gz name compresses" },
	{ "output", 'o', INSPECT, A_FILE, SETS(output), "also save it as a trace, for `diff`" },
	{ "output", 'o', EXPORT, A_FILE, SETS(output), "the file to write; - for stdout" },
	{ "format", 0, EXPORT, A_FORMAT, SETS(format), "what to write" },
	{ "json", 0, INSPECT | REPORT | DIFF, A_SWITCH, SETS(is_json), "print one JSON object instead of text" },
	{ "html", 0, REPORT, A_FILE, SETS(output), "also write a self-contained page with charts" },
	{ "top", 0, INSPECT | REPORT | DIFF, A_COUNT, SETS(top),
	  "rows of each table (default 5, and all in JSON; 0 for all)" },
	{ "all", 0, REPORT, A_SWITCH, SETS(question.shows_all),
	  "also print the other tables, and the parts of each suspect" },
	{ "emit", 0, TRACE, LINE_KINDS, SETS(emit), "kinds of line", "event,block" },
	{ "stacks", 0, TRACE | TOP | AGENT, STACK_KINDS, SETS(capture.programs), "kinds of stack",
	  "native,python" },
	{ "whole-stacks", 0, TRACE | REPORT, A_SWITCH, SETS(whole_stacks),
	  "print every Python and native frame, merged in call order" },
	{ "owners", 0, TRACE | TOP | AGENT, A_RULE_FILE, SETS(owners),
	  "rules that label blocks by their Python stacks; may be repeated" },
	{ "snapshot-interval", 0, TRACE | AGENT, AN_INTERVAL, SETS(snapshot_interval_ns),
	  "compare with the driver's totals this often, and at SIGUSR1; 0 for never", "10s" },
	{ "record", 0, TRACE | AGENT, A_DIRECTORY, SETS(agent.record),
	  "write rotating, compressed traces here, and keep those that lead up to an OOM" },
	{ "record-size", 0, TRACE | AGENT, A_DISK_CAP, SETS(agent.record_size),
	  "their cap, from 16M", "1G" },

	{ .help = "What it may cost" },
	{ "sample-bytes", 0, TRACE | TOP | AGENT, A_SMALL_SIZE, SETS(capture.programs.sample_bytes),
	  "keep about one block for each BYTES allocated; 1 keeps all", "1" },
	{ "max-overhead", 0, TRACE | TOP | AGENT, A_PERCENTAGE, SETS(capture.max_overhead),
	  "pause a process's busiest probes to stay within this share of the time that it runs; 0 "
	  "for no limit. Unless it is given, tracing pauses only tensor pools and host allocators, "
	  "and nothing of a COMMAND",
	  "5", "1" },
	{ "no-inspect", 0, TRACE | TOP | AGENT, A_SWITCH, SETS(no_inspect),
	  "do not read the processes' memory to learn what holds it" },
	{ "max-memory", 0, AGENT, A_MEMORY_CAP, SETS(agent.max_memory),
	  "the cap on the agent's resident memory, from 64M", "256M" },

	{ .help = "How to serve" },
	{ "listen", 0, AGENT, A_LISTENER, SETS(agent.http), "a numeric address", "127.0.0.1:9477" },
	{ "tls-cert", 0, AGENT, A_FILE, SETS(agent.http.certificate),
	  "serve HTTPS with this PEM certificate chain" },
	{ "tls-key", 0, AGENT, A_FILE, SETS(agent.http.key), "the certificate's unencrypted key" },
	{ "token-file", 0, AGENT, A_FILE, SETS(agent.http.token_file),
	  "require the bearer token in this file, except on /healthz" },

	{ .help = "What to ask" },
	{ "fail-on-leak", 0, REPORT, A_SWITCH, SETS(fails_on_leak),
	  "exit with 3 if there is a leak, and 4 if that cannot be told" },
	{ "at", 0, REPORT, A_MOMENT, SETS(question.at),
	  "show who held memory then, and not at the peak" },
	{ "watch", 0, REPORT, AN_ADDRESS, SETS(question),
	  "list every block and operator that touched an address, with accesses after a free" },
	{ "task", 0, REPORT, A_TASK, SETS(question), "look up a task in the Adump records" },
	{ "mark", 0, REPORT, A_TEXT, SETS(question.mark),
	  "list the blocks allocated between two marks with this text, and live at the third" },
	{ "mark-index", 0, REPORT, A_COUNT, SETS(question.mark_index),
	  "the first of the three marks, from 0", "0" },
	{ "idle-ticks", 0, REPORT, A_COUNT, SETS(question.idle_ticks),
	  "operators between two uses that make a block idle", "3000" },
	{ "steps", 0, DIFF, TWO_STEPS, SETS(steps),
	  "compare step M of the first trace with step N of the second, or of the same" },
	{ "align", 0, DIFF, AN_ALIGNMENT, SETS(alignment), "what to line up by", "op" },

	{ .help = "What to read" },
	{ "pid", 'p', SAVED, PIDS, SETS(processes), "only these processes" },
	{ "device", 0, SAVED, DEVICES, SETS(inputs.filter),
	  "only these devices: numbers, host, or unknown for a device that the trace does not give" },
	{ "type", 0, SAVED, TYPES, SETS(inputs.filter), "only these pools, such as HAL,PTA" },
	{ "from", 0, SAVED, A_MOMENT, SETS(inputs.filter.from),
	  "as if tracing had begun then: 12.5 or 5m from the start, or a time_ns" },
	{ "to", 0, SAVED, A_MOMENT, SETS(inputs.filter.to), "as if tracing had stopped then" },
	{ "min-size", 0, SAVED, A_SIZE, SETS(inputs.filter.min_size),
	  "only blocks of at least this size, such as 4096 or 2M" },
	{ "max-size", 0, SAVED, A_LIMIT, SETS(inputs.filter.max_size),
	  "only blocks of at most this size" },

	{ .help = "Seldom needed" },
	{ "ring-size", 0, TRACE | TOP | AGENT, A_SMALL_SIZE, SETS(capture.programs.ring_size),
	  "the kernel's buffer; raise it if records are lost", "16M", "4M" },
	{ "debug-dir", 0, LIVE, A_DEBUG_DIRECTORY, SETS(debug_dirs),
	  "also look for debug files here; may be repeated" },
	{ "proc-root", 0, TRACE | TOP | AGENT, A_DIRECTORY, SETS(capture.proc_root),
	  "where the driver's svm and uda entries are", "/proc" },
	{ "btf", 0, LIVE, A_FILE, SETS(capture.programs.btf_path),
	  "type information for a kernel that has no /sys/kernel/btf/vmlinux" },
	{ "help", 'h', LIVE | INSPECT | SAVED, A_SWITCH, SETS(wants_help), "print the command's options" },
	{ "version", 'V', LIVE | INSPECT | SAVED, A_SWITCH, SETS(wants_version), "print the version" },
};
/* clang-format on */
const size_t option_row_count = ARRAY_SIZE(option_rows);

const char *option_row__preset(const struct option_row *row, enum command command)
{
	return command == COMMAND_AGENT && row->agent_preset ? row->agent_preset : row->preset;
}

const char *name_commands(char text[WORDS_TEXT_SIZE], unsigned int commands)
{
	const char *names[COMMAND_COUNT + 1] = { 0 }, **next = names;

	for (enum command command = 0; command < COMMAND_COUNT; command++)
		if (commands & 1U << command)
			*next++ = command_rows[command].name;
	return join_words(text, names, " and ");
}
