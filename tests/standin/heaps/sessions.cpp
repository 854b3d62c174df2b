// The grower's C++ objects, which the tracer should know by their type.
#include <cstring>

namespace chat {
struct Session {
	Session()
	{
		memset(history, 1, sizeof(history));
	}
	virtual ~Session() = default;
	char history[1000];
};
} // namespace chat

extern "C" void *new_session(void)
{
	return new chat::Session;
}
