/* The doctor command. It places no probe: it loads the programs, and plans as a trace would. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "cli/commands.h"
#include "cli/selection.h"
#include "providers/plan.h"
#include "python/interpreter.h"
#include "target/module.h"
#include "util/log.h"

static void print_check(const char *what, bool yes, const char *if_not)
{
	printf("  %-22s %s%s\n", what, yes ? "yes" : "no: ", yes ? "" : if_not);
}

static bool check_machine(const struct options *options, const struct kernel_features *kernel)
{
	const char *untried = "cannot be tried without root", *obstacle;
	const bool can_try = !kernel->bpf_error;
	struct programs programs;
	struct utsname system;
	int err;

	uname(&system);
	printf("Linux %s, %s\n", system.release, system.machine);
	print_check("privileges", kernel->privileged, "needs CAP_SYS_ADMIN and CAP_SYS_PTRACE");
	print_check("BPF", can_try, strerror(-kernel->bpf_error));
	print_check("ring buffer", kernel->ring_buffer, can_try ? "needs Linux 5.10" : untried);
	print_check("BTF", kernel->btf, "needs --btf FILE");
	print_check("uprobes", kernel->uprobe_pmu >= 0, "needs CONFIG_UPROBE_EVENTS");
	print_check("multi-uprobe links", kernel->multi_uprobe,
		    can_try ? "attach and detach are slower" : untried);
	print_check("host PID namespace", !kernel->pid_namespace,
		    "only this namespace's processes can be traced");

	obstacle = kernel__obstacle(kernel, options->capture.programs.btf_path);
	if (obstacle) {
		fflush(stdout);
		log_line("%s", obstacle);
		return false;
	}
	err = programs__load(&programs, kernel, &options->capture.programs);
	programs__close(&programs);
	print_check("programs load", !err, "set MEMSCOPE_LIBBPF_LOG=1 to see why");
	return !err;
}

static void print_return_sites(const struct function_sites *sites)
{
	size_t moved = sites__count(sites, RETURN_MOVED);
	size_t jumps = sites__count(sites, RETURN_OUT_OF_SIGHT);

	printf(", %zu return site%s", sites->return_count, sites->return_count == 1 ? "" : "s");
	if (moved)
		printf(", %zu moved", moved);
	if (jumps)
		printf(", %zu on a jump that cannot be followed", jumps);
}

static void print_single_steps(const struct planned_probe *probe)
{
	const char *lead = "; single-stepped on the way out at";

	if (!probe->sites.entry_is_emulated)
		printf("; the entry is single-stepped");
	for (size_t i = 0; probe->mode == RETURN_SITES && i < probe->sites.return_count; i++) {
		const struct return_site *site = &probe->sites.returns[i];

		if (site->is_stepped && !site->only_fails) {
			printf("%s %+" PRId64, lead, (int64_t)(site->address - probe->function));
			lead = ",";
		}
	}
}

static void print_probe(const struct planned_probe *probe, bool is_declined)
{
	const struct probe_row *row = registry__row(probe->row);
	bool skipped = probe->skipped || is_declined;

	printf("    %-5s %s", skipped ? "skip" : "probe", row->locate ? row->name : row->symbol);
	if (!skipped) {
		printf(": entry");
		if (probe->entry != probe->function)
			printf(" at +%" PRIu64, probe->entry - probe->function);
		if (probe->mode == RETURN_SITES)
			print_return_sites(&probe->sites);
		print_single_steps(probe);
	}
	if (probe->misses_results)
		printf(", but not every way out");
	if (probe->replacement)
		printf(" (%s is probed instead)", probe->replacement);
	else if (probe->reason)
		printf(" (%s)", probe->reason);
	putchar('\n');
}

struct examination {
	struct planner *planner;
	const struct provider_choice *choice;
	pid_t tid;
	const struct layout *layout;
	struct survey survey;
};

static bool maps_file(const struct layout *layout, const char *name)
{
	const struct mapping *mapping;
	size_t cursor = 0;

	while (name && (mapping = layout__next_module(layout, &cursor)))
		if (!strcmp(basename(mapping->where.path), name))
			return true;
	return false;
}

static void print_heading(const struct provider *provider, const struct mapping *mapping,
			  const struct plan *plan)
{
	printf("  %s in ", provider->name);
	print_untrusted(stdout, mapping->where.path);
	if (plan->declined)
		printf(": skipped (%s)", plan->declined);
	else if (provider->route)
		printf(", by the route %s", provider->route);
	if (*plan->found_instead) {
		printf("; found ");
		print_untrusted(stdout, plan->found_instead);
	}
	putchar('\n');
}

static void print_provider(const struct examination *exam, const struct mapping *mapping,
			   size_t index, provider_mask here)
{
	const char *excluded = provider_choice__excludes(exam->choice, index, exam->survey.present);
	const struct provider *provider = providers[index];
	struct learnt_functions learnt = { 0 };
	const struct locator locator = { exam->tid, mapping, .learnt = &learnt };
	struct plan plan = { .declined = excluded };

	if (!excluded)
		plan = planner__plan(exam->planner, locator, index);
	/* The second half of a provider goes on under the first one's heading. */
	if (!(here & provider_bit(provider->hidden_by)) || plan.declined != excluded)
		print_heading(provider, mapping, &plan);
	if (!plan.declined && provider->advice && !maps_file(exam->layout, provider->advice_taken))
		printf("    note: %s\n", provider->advice);
	for (size_t i = 0; i < plan.count; i++)
		print_probe(&plan.probes[i], plan.declined);
	plan__clear(&plan);
}

/* Nearly every process has malloc and C++ exceptions, so it is no news that they are skipped. */
static provider_mask worth_listing(const struct survey *survey)
{
	provider_mask everywhere = provider_bit(&libc_provider) |
				   provider_bit(&libc_maps_provider) |
				   provider_bit(&throw_provider);

	return survey->present & (survey->providers | ~everywhere);
}

static void print_layout(const struct examination *exam)
{
	const struct layout *layout = exam->layout;
	struct planner *planner = exam->planner;
	const provider_mask listed = worth_listing(&exam->survey);
	const struct mapping *mapping;
	bool has_loader = false;
	size_t cursor = 0;

	while ((mapping = layout__next_module(layout, &cursor))) {
		provider_mask here = planner__providers_in(planner, mapping->module);
		uint64_t hook, state;

		has_loader |= planner__find_loader(planner, mapping->module, &hook, &state);
		for (size_t i = 0; i < provider_count; i++)
			if (here & listed & 1U << i)
				print_provider(exam, mapping, i, here);
	}
	if (layout->open_error)
		printf("  some of its files cannot be opened: %s\n", strerror(-layout->open_error));
	else if (!listed)
		puts("  nothing to probe yet: it maps no Ascend, CUDA, ggml or PyTorch library "
		     "(malloc is traced once its heap grows, or with --probes libc)");
	else if (!(listed & exam->survey.providers))
		puts("  nothing to probe yet: name one of these in --probes");
	if (!has_loader && !layout->open_error)
		puts("  no dynamic loader to watch: libraries that it loads later may be missed");
}

static void print_interpreter(const struct layout *layout)
{
	const struct mapping *mapping = interpreter__find(layout);
	struct interpreter interpreter;

	if (!mapping)
		return;
	interpreter = interpreter__inspect(mapping->module);
	printf("  Python in ");
	print_untrusted(stdout, mapping->where.path);
	if (interpreter.problem)
		printf(": no stacks (it %s)\n", interpreter.problem);
	else
		printf(": 3.%u; stacks, and %s python_trace\n", interpreter.version.minor,
		       interpreter.calls.entries.count ? "exact" : "sampled");
}

static void print_process(struct planner *planner, struct module_set *modules, pid_t pid,
			  const struct provider_choice *choice)
{
	struct proc_identity identity;
	struct layout_reading reading;
	struct layout layout = { 0 };
	pid_t tid;
	int err = proc__live_thread(pid, &tid);

	if (!err)
		err = proc__identity(tid, &identity) ?: layout_reading__take(tid, &reading);
	if (err) {
		printf("\npid %d: cannot be read: %s\n", pid, strerror(-err));
		return;
	}
	printf("\npid %d (", pid);
	print_untrusted(stdout, identity.comm);
	printf(")%s%.12s\n", *identity.container_id ? " in container " : "", identity.container_id);
	layout__update(&layout, &reading, 0, modules, tid);
	print_layout(&(struct examination){ planner, choice, tid, &layout,
					    planner__survey(planner, &layout, 0) });
	print_interpreter(&layout);
	layout__clear(&layout);
	layout_reading__clear(&reading);
}

int command_doctor(const struct options *options)
{
	const struct provider_choice *choice = &options->capture.providers;
	struct kernel_features kernel;
	struct module_set *modules;
	struct planner *planner;
	bool can_trace;
	size_t count;
	pid_t *pids;

	if (selection__check(options))
		return EXIT_FAILED;
	kernel__probe(&kernel);
	can_trace = check_machine(options, &kernel);
	modules = module_set__new(options->debug_dirs);
	planner = planner__new(*choice);
	selection__list(options, &pids, &count);
	if (options->cgroup && !count)
		puts("\nthat cgroup holds no process yet");
	for (size_t i = 0; i < count; i++)
		print_process(planner, modules, pids[i], choice);
	free(pids);
	module_set__free(modules);
	planner__free(planner);
	return can_trace ? EXIT_CLEAN : EXIT_FAILED;
}
