/* Collects test cases, and writes them as JUnit XML. */
#include "cli/junit.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/utf8.h"
#include "cli/report.h"
#include "cli/text.h"

static const char *path, *suite_name;
static struct vb_draft cases;
static unsigned counts[VB_CASE_RESULTS];

static void choose_path(const struct vb_option *option VB_UNUSED, const char *value)
{
	path = value;
}

const struct vb_option vb_junit_options[] = {
	{ "--junit", "FILE", "Write each finding to this file as a failed JUnit test case", NULL,
	  choose_path },
	{ 0 },
};

bool vb_junit_wanted(void)
{
	return path;
}

/* In ASCII. XML has no way to write most control characters. */
static void write_text(const char *before, const char *text)
{
	fputs(before, cases.out);
	for (const unsigned char *at = (const unsigned char *)text; *at;) {
		uint32_t character = vb_utf8_take(&at);

		if ((character < ' ' && character != '\n') || character == 0xfffe ||
		    character == 0xffff)
			character = VB_UTF8_REPLACEMENT;
		if (character > '~' || strchr("<>&\"", (int)character))
			fprintf(cases.out, "&#%u;", character);
		else
			fputc((int)character, cases.out);
	}
}

void vb_junit_add(const char *name, enum vb_case_result result, const char *message,
		  const char *details)
{
	if (!path)
		return;
	if (!cases.out)
		vb_draft_open(&cases);
	counts[result]++;
	write_text("    <testcase classname=\"", suite_name);
	write_text("\" name=\"", name);
	fputs("\">", cases.out);
	if (result != VB_CASE_PASSED) {
		write_text(result == VB_CASE_FAILED ? "<failure message=\"" : "<skipped message=\"",
			   message);
		write_text("\">", details);
		fputs(result == VB_CASE_FAILED ? "</failure>" : "</skipped>", cases.out);
	} else if (*details) {
		write_text("<system-out>", details);
		fputs("</system-out>", cases.out);
	}
	fputs("</testcase>\n", cases.out);
}

bool vb_junit_finish(void)
{
	if (!path)
		return true;

	char *text = cases.out ? vb_draft_close(&cases) : NULL;
	FILE *file = fopen(path, "we");
	bool is_written =
		file &&
		fprintf(file,
			"<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
			"  <testsuite name=\"%s\" tests=\"%u\" failures=\"%u\" errors=\"0\" "
			"skipped=\"%u\">\n%s  </testsuite>\n</testsuites>\n",
			suite_name,
			counts[VB_CASE_PASSED] + counts[VB_CASE_FAILED] + counts[VB_CASE_SKIPPED],
			counts[VB_CASE_FAILED], counts[VB_CASE_SKIPPED], text ? text : "") > 0;

	if (file && fclose(file))
		is_written = false;
	if (!is_written)
		vb_log("cannot write %s: %s", path, strerror(errno));
	free(text);
	cases = (struct vb_draft){ 0 };
	memset(counts, 0, sizeof(counts));
	return is_written;
}

void vb_junit_start(const char *suite)
{
	suite_name = suite;
	vb_junit_add("the run", VB_CASE_FAILED, "it did not finish", "");
	if (!vb_junit_finish())
		exit(VB_EXIT_SETUP);
}
