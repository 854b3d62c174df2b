/*
 * The scriptable target: it reads a command a line and answers with a line. It talks over stdin and
 * stdout, or, with PUPPET_SOCKET set, over a connection to that abstract Unix socket. Children then
 * make connections of their own, so a test can drive a whole tree, in any namespace.
 */
#ifndef STANDIN_PUPPET_H
#define STANDIN_PUPPET_H

#include <string>
#include <vector>

#include "../hooks.h"

namespace puppet {

using words = std::vector<std::string>;

/* puppet.cpp */
void connect_channel();
bool receive(words &command);
void reply(const std::string &line);
std::string execute(const words &command);
[[noreturn]] void serve();
uint64_t number(const std::string &word);
words tail(const words &command, size_t first);

/* puppet_calls.cpp */
void *find(const std::string &name);

template <typename Function> Function *find_as(const std::string &name)
{
	return reinterpret_cast<Function *>(find(name));
}

std::string load(const words &arguments);
std::string unload(const words &arguments);
std::string keep_bytes(const words &arguments);
std::string call(const words &arguments);
std::string churn(const words &arguments);
std::string arm(const words &arguments);
std::string deep(const words &arguments);
std::string big_frame(const words &arguments);

/* puppet_paths.cpp */
std::string paths(const words &arguments);

/* puppet_process.cpp */
std::string in_thread(const words &arguments);
std::string fork_child(const words &arguments);
std::string spawn(const words &arguments);
std::string exec(const words &arguments);
std::string reap(const words &arguments);
std::string retire_main_thread(const words &arguments);
std::string exit_after(const words &arguments);
std::string confine(const words &arguments);
std::string touch(const words &arguments);

/* puppet_cancel.cpp, which only one build links: importing pthread_cancel changes the probes. */
__attribute__((weak)) void cancel_this_thread();

} // namespace puppet

#endif
