/*
 * Reads the output of `ibv_devinfo -v`, wherever it stands in a file. A line may have anything
 * before its key, such as a quotation mark or a log's time. A device's first value of a key counts.
 */
#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/lines.h"
#include "cli/cards/card.h"
#include "cli/report.h"

#define FIELD(key, member, is_required)                                                       \
	{                                                                                     \
		key, offsetof(struct vb_card, member), sizeof(((struct vb_card *)0)->member), \
			is_required                                                           \
	}
#define BASIC(name) FIELD(#name, device.orig_attr.name, true)

static const struct field {
	const char *key;
	size_t offset, size;
	bool is_required; /* every device has the line */
} fields[] = {
	BASIC(vendor_id),
	BASIC(vendor_part_id),
	BASIC(phys_port_cnt),
	BASIC(max_mr_size),
	BASIC(max_qp),
	BASIC(max_qp_wr),
	BASIC(device_cap_flags),
	BASIC(max_sge),
	BASIC(max_cq),
	BASIC(max_cqe),
	BASIC(max_mr),
	BASIC(max_pd),
	BASIC(max_qp_rd_atom),
	BASIC(max_qp_init_rd_atom),
	BASIC(atomic_cap),
	BASIC(max_mw),
	BASIC(max_mcast_grp),
	BASIC(max_ah),
	BASIC(max_srq),
	FIELD("max_srq_wr", device.orig_attr.max_srq_wr, false),
	FIELD("max_srq_sge", device.orig_attr.max_srq_sge, false),
	FIELD("timestamp_mask", device.completion_timestamp_mask, false),
	FIELD("max_wq_type_rq", device.max_wq_type_rq, false),
	FIELD("max_num_tags", device.tm_caps.max_num_tags, false),
	FIELD("device memory", device.max_dm_size, false),
	FIELD("num_comp_vectors", comp_vectors, false),
	FIELD("active_mtu", port.active_mtu, true),
};

struct reading {
	struct vb_card *card;
	const char *wanted;
	struct vb_card current;
	bool is_inside, is_done;
	unsigned ports;
	uint64_t seen;	     /* a bit for each field */
	const char *lacking; /* from the fullest listing of a wanted device, if none was whole */
	int most_seen;
};

static bool is_in_word(char letter)
{
	return isalnum((unsigned char)letter) || letter == '_';
}

/* What follows the first occurrence of a whole word, or NULL. */
static const char *after_word(const char *line, const char *word)
{
	for (const char *at = line; (at = strcasestr(at, word)); at++) {
		const char *end = at + strlen(word);

		if ((at == line || !is_in_word(at[-1])) && !is_in_word(*end))
			return end + strspn(end, " \t");
	}
	return NULL;
}

static const char *value_of(const char *line, const char *key)
{
	const char *rest = after_word(line, key);

	return rest && *rest == ':' ? rest + 1 + strspn(rest + 1, " \t") : NULL;
}

/* An enumeration has its number in brackets, after its name. */
static bool read_number(const char *value, uint64_t *number)
{
	if (strchr(value, '('))
		value = strchr(value, '(') + 1;
	errno = 0;
	*number = strtoull(value, NULL, strncasecmp(value, "0x", 2) ? 10 : 16);
	return isdigit((unsigned char)*value) && !errno;
}

static bool store(struct vb_card *card, const struct field *field, uint64_t number)
{
	void *member = (char *)card + field->offset;

	if (field->size == sizeof(uint64_t))
		*(uint64_t *)member = number;
	else if (field->size == sizeof(uint8_t) && number <= UINT8_MAX)
		*(uint8_t *)member = (uint8_t)number;
	else if (field->size == sizeof(uint32_t) && number <= UINT32_MAX)
		*(uint32_t *)member = (uint32_t)number;
	else
		return false;
	return true;
}

/* A report may first show the short listing, or quote a few lines. */
static void end_device(struct reading *reading)
{
	const char *lacking = reading->current.port.link_layer ? NULL : "link_layer";
	int count = __builtin_popcountll(reading->seen);

	if (!reading->is_inside)
		return;
	reading->is_inside = false;
	for (size_t i = VB_COUNT(fields); i--;) {
		if (fields[i].is_required && !(reading->seen >> i & 1))
			lacking = fields[i].key;
	}
	if (!lacking || count >= reading->most_seen) {
		*reading->card = reading->current;
		reading->lacking = lacking;
		reading->most_seen = count;
	}
	reading->is_done = !lacking;
}

static void begin_device(struct reading *reading, const char *value)
{
	static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
				      "0123456789_-.";
	struct vb_card *card = &reading->current;

	end_device(reading);
	*card = (struct vb_card){ 0 };
	snprintf(card->name, sizeof(card->name), "%.*s", (int)strspn(value, letters), value);
	reading->is_inside = !reading->is_done && *card->name &&
			     (!reading->wanted || !strcasecmp(card->name, reading->wanted));
	reading->ports = 0;
	reading->seen = 0;
}

static void read_words(struct vb_card *card, const char *line)
{
	const char *link = card->port.link_layer ? NULL : value_of(line, "link_layer");
	const char *gid = after_word(line, "GID");

	if (link && !strncasecmp(link, "Ethernet", strlen("Ethernet")))
		card->port.link_layer = IBV_LINK_LAYER_ETHERNET;
	else if (link && (after_word(link, "InfiniBand") || after_word(link, "IB")))
		card->port.link_layer = IBV_LINK_LAYER_INFINIBAND;
	else if (gid && *gid == '[' && strstr(gid, "]:"))
		vb_card_note_gid(card, strcasestr(gid, "fe80:"), after_word(gid, "v1"));
	else if (!card->port.link_layer && after_word(line, "ODP_SUPPORT"))
		card->device.odp_caps.general_caps = IBV_ODP_SUPPORT;
}

static bool read_line(char *line, void *argument, struct vb_error *error VB_UNUSED)
{
	struct reading *reading = argument;
	const char *value = value_of(line, "hca_id");
	uint64_t number;

	if (value)
		begin_device(reading, value);
	if (!reading->is_inside)
		return true;
	value = value_of(line, "port");
	if (value && isdigit((unsigned char)*value) && ++reading->ports > 1)
		end_device(reading);
	for (size_t i = 0; reading->is_inside && i < VB_COUNT(fields); i++) {
		value = reading->seen >> i & 1 ? NULL : value_of(line, fields[i].key);
		if (value && read_number(value, &number) &&
		    store(&reading->current, &fields[i], number))
			reading->seen |= UINT64_C(1) << i;
	}
	if (reading->is_inside)
		read_words(&reading->current, line);
	return true;
}

void vb_card_read_devinfo(struct vb_card *card, const char *path, const char *name)
{
	struct reading reading = { .card = card, .wanted = name };
	bool is_stdin = !strcmp(path, "-");
	struct vb_error error;

	if (is_stdin)
		path = "stdin";
	if (is_stdin ? !vb_lines_read_stream(path, stdin, read_line, &reading, &error)
		     : !vb_lines_read_file(path, read_line, &reading, &error))
		vb_die(VB_EXIT_USAGE, "%s", error.text);
	end_device(&reading);
	if (reading.lacking)
		vb_die(VB_EXIT_USAGE,
		       "%s has no %s for %s: it needs the whole output of 'ibv_devinfo -v'", path,
		       reading.lacking, card->name);
	if (!reading.is_done)
		vb_die(VB_EXIT_USAGE,
		       "%s has no line 'hca_id: %s': it needs the output of "
		       "'ibv_devinfo -v'",
		       path, name ? name : "NAME");
}
