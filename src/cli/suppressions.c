/* Reads suppressions, compares findings with them, and makes them from findings. */
#include "cli/suppressions.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "check/settings.h"
#include "cli/findings.h"
#include "cli/frames.h"
#include "cli/report.h"
#include "cli/text.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define SPACES " \t"

enum key {
	CHECK,
	SEVERITY,
	PROGRAM,
	FUNCTION,
	LIBRARY,
	AT,
	KEYS
};

static const char *const key_names[KEYS] = { "check",	 "severity", "program",
					     "function", "library",  "at" };

struct vb_condition {
	struct vb_condition *next;
	enum key key;
	char glob[];
};

static void *allocate(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		vb_die(VB_EXIT_SETUP, "out of memory");
	return memory;
}

static _Noreturn void reject(const char *path, unsigned line, const char *word, const char *problem)
{
	vb_die(VB_EXIT_USAGE,
	       "%s:%u: '%.60s' %s; an entry is KEY=GLOB words with spaces between them, as in "
	       "'check=leak function=open_*', and the keys are check, severity, program, function, "
	       "library and at",
	       path, line, word, problem);
}

/* Takes the word at `text`, and returns what follows. A backslash stays, for fnmatch(). */
static const char *add_condition(struct vb_suppression *entry, const char *text, const char *path)
{
	struct vb_condition *condition = allocate(sizeof(*condition) + strlen(text) + 1);
	size_t length = strcspn(text, "=" SPACES);
	const char *at = text + length;
	char *end = condition->glob;
	bool is_quoted = false;

	condition->next = entry->conditions;
	entry->conditions = condition;
	while (condition->key < KEYS && (strncmp(key_names[condition->key], text, length) != 0 ||
					 key_names[condition->key][length]))
		condition->key++;
	if (condition->key == KEYS || *at++ != '=')
		reject(path, entry->line, text, "does not start with a key and '='");
	while (*at && (is_quoted || !strchr(SPACES, *at))) {
		if (*at == '"') {
			is_quoted = !is_quoted;
			at++;
			continue;
		}
		if (*at == '=' && condition->key <= SEVERITY)
			reject(path, entry->line, text, "has two keys in one word");
		if (*at == '\\' && at[1])
			*end++ = *at++;
		*end++ = *at++;
	}
	if (is_quoted)
		reject(path, entry->line, text, "has no closing quote");
	if (!*condition->glob)
		reject(path, entry->line, text, "has no value");
	return at;
}

static void add_entry(struct vb_suppressions *list, const char *text, const char *path,
		      unsigned line)
{
	struct vb_suppression **last = &list->first;

	text += strspn(text, SPACES);
	if (!*text || *text == '#')
		return;
	while (*last)
		last = &(*last)->next;
	*last = allocate(sizeof(**last));
	**last = (struct vb_suppression){ .text = vb_text("%s", text), .line = line };
	for (; *text && *text != '#'; text += strspn(text, SPACES))
		text = add_condition(*last, text, path);
}

/* With pread(), because processes that changed user share the descriptor's position. */
static char *read_text(int fd, const char *path)
{
	struct stat status;

	if (fd < 0 || fstat(fd, &status))
		vb_die(VB_EXIT_USAGE, "cannot read %s: %s", path, strerror(errno));
	if (!S_ISREG(status.st_mode))
		vb_die(VB_EXIT_USAGE, "cannot read %s: it is not a regular file", path);

	char *text = allocate((size_t)status.st_size + 1);
	ssize_t length = pread(fd, text, (size_t)status.st_size, 0);

	if (length < 0)
		vb_die(VB_EXIT_USAGE, "cannot read %s: %s", path, strerror(errno));
	if (strlen(text) != (size_t)length)
		vb_die(VB_EXIT_USAGE, "%s has NUL bytes: save it as UTF-8 text", path);
	return text;
}

void vb_suppressions_read(struct vb_suppressions *list, int fd, const char *path)
{
	char *text = read_text(fd, path), *rest = text;

	if (!strncmp(rest, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		rest += strlen(BYTE_ORDER_MARK);
	for (unsigned line = 1; *rest; line++) {
		char *end = rest + strcspn(rest, "\r\n");
		char *next = end + (!strncmp(end, "\r\n", 2) ? 2 : *end != '\0');

		*end = '\0';
		add_entry(list, rest, path, line);
		rest = next;
	}
	free(text);
}

struct vb_suppressions *vb_given_suppressions(void)
{
	static struct vb_suppressions given;
	static bool is_read;
	const char *path = vb_check_variable(VB_SUPPRESS_VARIABLE);

	if (path && !is_read) {
		int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

		vb_suppressions_read(&given, fd, path);
		close(fd);
	}
	is_read = true;
	return &given;
}

void vb_name_unused_suppressions(void)
{
	for (const struct vb_suppression *entry = vb_given_suppressions()->first; entry;
	     entry = entry->next) {
		if (!entry->has_matched)
			vb_log("%s:%u matched nothing: %s", vb_check_variable(VB_SUPPRESS_VARIABLE),
			       entry->line, entry->text);
	}
}

static bool fits(const struct vb_condition *condition, const char *text)
{
	return !fnmatch(condition->glob, text, 0);
}

static bool holds_in_stack(const struct vb_condition *condition, const json_t *moment)
{
	json_t *frames = vb_frames_flatten(json_object_get(moment, "stack"));
	bool holds = false;

	for (size_t i = 0; i < json_array_size(frames) && !holds; i++) {
		const json_t *frame = json_array_get(frames, i);
		const char *module = vb_string_of(frame, "module");

		holds = condition->key == FUNCTION
				? fits(condition, vb_string_of(frame, "name"))
				: fits(condition, module) || fits(condition, basename(module));
	}
	json_decref(frames);
	return holds;
}

static bool holds(const struct vb_condition *condition, const json_t *finding, const char *origin)
{
	if (condition->key == AT)
		return fits(condition, origin);
	if (condition->key != FUNCTION && condition->key != LIBRARY)
		return fits(condition, vb_string_of(finding, key_names[condition->key]));

	const json_t *related = json_object_get(finding, "related");
	bool found = holds_in_stack(condition, finding);

	for (size_t i = 0; i < json_array_size(related) && !found; i++)
		found = holds_in_stack(condition, json_array_get(related, i));
	return found;
}

bool vb_suppressions_match(struct vb_suppressions *list, const json_t *finding)
{
	char *origin = vb_finding_origin(finding);
	bool matches = false;

	for (struct vb_suppression *entry = list->first; entry; entry = entry->next) {
		const struct vb_condition *condition = entry->conditions;

		while (condition && holds(condition, finding, origin))
			condition = condition->next;
		if (!condition)
			matches = entry->has_matched = true;
	}
	free(origin);
	return matches;
}

/* A byte that cannot be printed becomes the glob for any byte. An empty value fits "*" alone. */
static void write_condition(FILE *out, enum key key, const char *value)
{
	char *printable = vb_text("%s", value);

	vb_make_printable(printable);
	fprintf(out, " %s=%s", key_names[key], *value ? "" : "*");
	for (size_t i = 0; value[i]; i++) {
		if (strchr(" \"\\*?[", value[i]))
			fputc('\\', out);
		fputc(printable[i], out);
	}
	free(printable);
}

void vb_suppressions_accept(struct vb_suppressions *list, const json_t *finding)
{
	if (vb_suppressions_match(list, finding))
		return;

	char *origin = vb_finding_origin(finding);
	struct vb_draft entry;

	write_condition(vb_draft_open(&entry), CHECK, vb_string_of(finding, "check"));
	/* To accept a warning is not to accept the error that it may grow into. */
	if (vb_finding_has(finding, "severity", "warning"))
		write_condition(entry.out, SEVERITY, "warning");
	write_condition(entry.out, PROGRAM, vb_string_of(finding, "program"));
	write_condition(entry.out, AT, origin);
	add_entry(list, vb_draft_close(&entry), "a new entry", 0);
	free(entry.text);
	free(origin);
}
