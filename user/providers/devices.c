#include "providers/devices.h"

#include "target/environment.h"
#include "util/mem.h"

const struct driver *devices__driver(const struct call_reader *reader)
{
	for_each_provider(provider)
		if (provider->driver && call_reader__has(reader, provider))
			return provider->driver;
	return NULL;
}

void devices__read_numbers(struct call_reader *reader, const struct driver_client *client)
{
	char **environment;

	if (!devices__driver(reader))
		return;
	environment = environment__read(client->tid);
	for_each_provider(provider) {
		if (provider->driver && call_reader__has(reader, provider))
			provider->driver->read_numbers(reader, client, environment);
		if (provider->note_environment && environment)
			provider->note_environment(reader, environment);
	}
	environment__free(environment);
}
