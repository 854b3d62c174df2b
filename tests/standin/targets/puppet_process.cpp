/* Puppet commands about threads and processes. */
#include <cerrno>
#include <csignal>
#include <linux/filter.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <system_error>
#include <unistd.h>

#include "puppet.h"

namespace puppet {

namespace {

struct job {
	words command;
	std::string answer;
	long tid;
	bool unwound;
};

/* Shows whether a cancellation ran the destructors above the cancelled call. */
class unwind_witness {
public:
	explicit unwind_witness(bool &flag) : flag(flag)
	{
	}
	unwind_witness(const unwind_witness &) = delete;
	unwind_witness &operator=(const unwind_witness &) = delete;
	~unwind_witness()
	{
		flag = true;
	}

private:
	bool &flag;
};

void check(int error, const char *what)
{
	if (error)
		throw std::system_error(error, std::generic_category(), what);
}

std::vector<char *> to_argv(const words &arguments)
{
	std::vector<char *> argv;

	for (const std::string &word : arguments)
		argv.push_back(const_cast<char *>(word.c_str()));
	argv.push_back(nullptr);
	return argv;
}

long fork_as(pid_t pid)
{
	clone_args request = {};

	request.exit_signal = SIGCHLD;
	request.set_tid = reinterpret_cast<uintptr_t>(&pid);
	request.set_tid_size = 1;
	return syscall(SYS_clone3, &request, sizeof(request));
}

void *succeed_main_thread(void *main_thread)
{
	pthread_join(*static_cast<pthread_t *>(main_thread), nullptr);
	reply(std::to_string(syscall(SYS_gettid)));
	serve();
}

} // namespace

static void *run_job(void *argument)
{
	auto *work = static_cast<job *>(argument);
	unwind_witness witness(work->unwound);

	work->tid = syscall(SYS_gettid);
	work->answer = execute(work->command);
	return nullptr;
}

/* thread COMMAND...: answers with the new thread's id, then the command's answer. */
std::string in_thread(const words &arguments)
{
	job work = { arguments, "", 0, false };
	void *result = nullptr;
	pthread_t thread;

	check(pthread_create(&thread, nullptr, run_job, &work), "pthread_create");
	check(pthread_join(thread, &result), "pthread_join");
	if (result == PTHREAD_CANCELED)
		work.answer = work.unwound ? "cancelled cleanly" : "cancelled without destructors";
	return std::to_string(work.tid) + ' ' + work.answer;
}

/* fork [PID]: the child, which takes that process id if one is given, connects by itself. */
std::string fork_child(const words &arguments)
{
	long child = arguments.empty() ? fork() : fork_as(static_cast<pid_t>(number(arguments[0])));

	check(child < 0 ? errno : 0, "fork");
	if (child == 0) {
		connect_channel();
		serve();
	}
	return std::to_string(child);
}

/* spawn PATH ARGUMENT... */
std::string spawn(const words &arguments)
{
	pid_t child = 0;

	check(posix_spawn(&child, arguments.at(0).c_str(), nullptr, nullptr,
			  to_argv(arguments).data(), environ),
	      "posix_spawn");
	return std::to_string(child);
}

/* exec PATH ARGUMENT...: answers only if it fails. */
std::string exec(const words &arguments)
{
	execv(arguments.at(0).c_str(), to_argv(arguments).data());
	throw std::system_error(errno, std::generic_category(), "execv");
}

/* reap: waits for a child and answers with its wait status. */
std::string reap(const words &arguments)
{
	int status = 0;

	check(wait(&status) < 0 ? errno : 0, "wait");
	return std::to_string(status);
}

/* retire: the main thread exits. A new one answers with its id and takes the commands. */
std::string retire_main_thread(const words &arguments)
{
	static pthread_t main_thread;
	pthread_t successor;

	main_thread = pthread_self();
	check(pthread_create(&successor, nullptr, succeed_main_thread, &main_thread),
	      "pthread_create");
	syscall(SYS_exit, 0);
	__builtin_unreachable();
}

/* exit STATUS [COMMAND...]: exits straight after the command. */
std::string exit_after(const words &arguments)
{
	int status = static_cast<int>(number(arguments.at(0)));

	reply(arguments.size() > 1 ? execute(tail(arguments, 1)) : "ok");
	_exit(status);
}

/* confine: from here on, any system call that the command loop does not need kills the process. */
std::string confine(const words &arguments)
{
	std::vector<sock_filter> filter = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
	};

	for (uint32_t allowed :
	     { SYS_read, SYS_write, SYS_futex, SYS_brk, SYS_mmap, SYS_munmap, SYS_exit_group }) {
		filter.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, allowed, 0, 1));
		filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW));
	}
	filter.push_back(BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS));

	sock_fprog program = { static_cast<unsigned short>(filter.size()), filter.data() };
	check(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ? errno : 0, "no_new_privs");
	check(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) ? errno : 0, "seccomp");
	return "ok";
}

/* touch BYTES: leaks that much resident host memory. */
std::string touch(const words &arguments)
{
	void *memory = mmap(nullptr, number(arguments.at(0)), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);

	check(memory == MAP_FAILED ? errno : 0, "mmap");
	return "ok";
}

} // namespace puppet
