/* libdcmi.so: four cards of two devices, each of 64 GiB. Device N has N + 1 GiB in use. */
#include <stdbool.h>

#include "../ascend.h"

#define CARDS 4
#define DEVICES_PER_CARD 2
#define DCMI_BAD_PARAMETER (-8001)
#define DCMI_NOT_READY (-8012)

struct dcmi_hbm_info {
	uint64_t size_mib;
	uint32_t megahertz;
	uint64_t used_mib;
	int32_t temperature;
	uint32_t bandwidth_percent;
};

static bool is_initialised;

STANDIN_API int dcmi_init(void)
{
	is_initialised = true;
	return 0;
}

STANDIN_API int dcmi_get_card_id_device_id_from_phyid(int *card, int *device, unsigned int id)
{
	if (!card || !device || id >= CARDS * DEVICES_PER_CARD)
		return DCMI_BAD_PARAMETER;
	*card = id / DEVICES_PER_CARD;
	*device = id % DEVICES_PER_CARD;
	return 0;
}

STANDIN_API int dcmi_get_device_hbm_info(int card, int device, struct dcmi_hbm_info *info)
{
	if (!is_initialised)
		return DCMI_NOT_READY;
	if (!info || card < 0 || card >= CARDS || device < 0 || device >= DEVICES_PER_CARD)
		return DCMI_BAD_PARAMETER;
	*info = (struct dcmi_hbm_info){ .size_mib = 64 * KIB,
					.used_mib = (card * DEVICES_PER_CARD + device + 1) * KIB };
	return 0;
}
