#include "providers/devices.h"

#include "target/environment.h"
#include "util/mem.h"

const struct driver *devices__driver(const struct feed *feed)
{
	for_each_provider(provider) if (provider->driver &&
					feed__has(feed, provider)) return provider->driver;
	return NULL;
}

void devices__read_numbers(struct feed *feed, const struct driver_client *client)
{
	char **environment;

	if (!devices__driver(feed))
		return;
	environment = environment__read(client->tid);
	for_each_provider(provider)
	{
		if (provider->driver && feed__has(feed, provider))
			provider->driver->read_numbers(feed, client, environment);
		if (provider->note_environment && environment)
			provider->note_environment(feed, environment);
	}
	environment__free(environment);
}
