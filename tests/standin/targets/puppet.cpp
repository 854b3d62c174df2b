/* The puppet's channel and command loop. */
#include "puppet.h"

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

namespace puppet {

namespace {

struct command_entry {
	const char *name;
	std::string (*run)(const words &arguments);
};

constexpr command_entry commands[] = {
	{ "load", load },	 { "unload", unload },
	{ "bytes", keep_bytes }, { "call", call },
	{ "churn", churn },	 { "arm", arm },
	{ "deep", deep },	 { "big-frame", big_frame },
	{ "thread", in_thread }, { "fork", fork_child },
	{ "spawn", spawn },	 { "exec", exec },
	{ "reap", reap },	 { "retire", retire_main_thread },
	{ "exit", exit_after },	 { "confine", confine },
	{ "touch", touch },	 { "paths", paths },
};

int input = STDIN_FILENO;
int output = STDOUT_FILENO;

} // namespace

void connect_channel()
{
	const char *name = getenv("PUPPET_SOCKET");
	sockaddr_un address = {};

	if (name) {
		size_t length = strnlen(name, sizeof(address.sun_path) - 1);

		if (input != STDIN_FILENO)
			close(input);
		address.sun_family = AF_UNIX;
		memcpy(address.sun_path + 1, name, length);
		input = output = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
		if (input < 0 || connect(input, reinterpret_cast<sockaddr *>(&address),
					 offsetof(sockaddr_un, sun_path) + 1 + length)) {
			perror("puppet: connect");
			_exit(1);
		}
	}
	reply("ready");
}

/* Unbuffered, so that a fork or an exec leaves no input behind. Words end at a tab. */
bool receive(words &command)
{
	command.assign(1, "");
	for (char c = 0; read(input, &c, 1) == 1;) {
		if (c == '\n')
			return true;
		if (c == '\t')
			command.emplace_back();
		else
			command.back() += c;
	}
	return false;
}

void reply(const std::string &line)
{
	std::string text = line + '\n';

	if (write(output, text.data(), text.size()) != static_cast<ssize_t>(text.size()))
		_exit(1);
}

uint64_t number(const std::string &word)
{
	return std::stoull(word, nullptr, 0);
}

words tail(const words &command, size_t first)
{
	return { command.begin() + static_cast<ptrdiff_t>(first), command.end() };
}

STANDIN_FRAME std::string execute(const words &command)
{
	try {
		for (const command_entry &entry : commands)
			if (command.at(0) == entry.name)
				return entry.run(tail(command, 1));
		return "caught no such command";
	} catch (const std::exception &error) {
		return std::string("caught ") + error.what();
	}
}

STANDIN_FRAME void serve()
{
	for (words command; receive(command);)
		reply(execute(command));
	_exit(0);
}

} // namespace puppet

/* Arguments are commands to run first, with spaces between words. Their replies go to stdout. */
int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		puppet::words command;

		for (char *word = strtok(argv[i], " "); word; word = strtok(nullptr, " "))
			command.emplace_back(word);
		puppet::reply(puppet::execute(command));
	}
	puppet::connect_channel();
	puppet::serve();
}
