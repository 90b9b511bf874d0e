/* Looks frames up in their modules' symbols and debug information, with libdw. */
#include "cli/frames.h"

#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

#include "cli/libraries.h"
#include "cli/report.h"
#include "cli/text.h"

static struct module {
	struct module *next;
	char *path;
	Dwfl *session;
	Dwfl_Module *contents; /* NULL if it cannot be read */
} * modules;

static bool is_libc(const char *path)
{
	return !strcmp(basename(path), "libc.so.6");
}

/*
 * Only by build id, because libdw's wider search asks servers on the network. Every stack ends in
 * libc, whose debug information is slow to unpack and says nothing of the program.
 */
static int find_debug_file(Dwfl_Module *module, void **data, const char *name, Dwarf_Addr base,
			   const char *path, const char *link, GElf_Word checksum, char **found)
{
	return is_libc(name) ? -1
			     : dwfl_build_id_find_debuginfo(module, data, name, base, path, link,
							    checksum, found);
}

static Dwfl_Module *load(const char *path, int fd)
{
	static const Dwfl_Callbacks callbacks = { .find_debuginfo = find_debug_file };

	for (const struct module *known = modules; known; known = known->next) {
		if (!strcmp(known->path, path))
			return known->contents;
	}

	struct module *module = malloc(sizeof(*module));
	Dwfl *session = dwfl_begin(&callbacks);

	if (!module || !session)
		vb_die(VB_EXIT_SETUP, "out of memory");
	*module = (struct module){ modules, vb_text("%s", path), session,
				   dwfl_report_elf(session, path, path, fd, 0, true) };
	dwfl_report_end(session, NULL, NULL);
	modules = module;
	return module->contents;
}

void vb_frames_use_file(const char *path, int fd)
{
	load(path, fd);
}

/* Leaves out a symbol's version, and the suffix of a compiler's copy, as in "post.part.0". */
static void set_function(json_t *frame, const char *symbol)
{
	char *bare = vb_text("%.*s", (int)strcspn(symbol, ".@"), symbol);
	char *demangled = cplus_demangle_v3(bare, DMGL_ANSI);

	vb_set_string(frame, "function", demangled ? demangled : bare);
	free(demangled);
	free(bare);
}

struct place {
	const char *file;
	int line;
};

static void set_place(json_t *frame, struct place place, Dwarf_Die *unit)
{
	Dwarf_Attribute attribute;
	const char *directory =
		place.file && *place.file != '/'
			? dwarf_formstring(dwarf_attr(unit, DW_AT_comp_dir, &attribute))
			: NULL;
	bool joins = directory && *directory == '/';
	char *path = vb_text("%s%s%s", joins ? directory : "", joins ? "/" : "",
			     place.file ? place.file : "");
	char *shorter = joins ? realpath(path, NULL) : NULL;

	vb_set_string(frame, "file", shorter ? shorter : path);
	json_object_set_new(frame, "line", json_integer(place.line));
	free(shorter);
	free(path);
}

static const char *name_of(Dwarf_Die *function)
{
	Dwarf_Attribute attribute;
	const char *name =
		dwarf_formstring(dwarf_attr_integrate(function, DW_AT_linkage_name, &attribute));

	name = name ? name : dwarf_diename(function);
	return name ? name : "";
}

static struct place call_site_of(Dwarf_Die *inlined, Dwarf_Die *unit)
{
	Dwarf_Attribute attribute;
	Dwarf_Word file, line;
	Dwarf_Files *files;

	if (dwarf_formudata(dwarf_attr(inlined, DW_AT_call_file, &attribute), &file) ||
	    dwarf_formudata(dwarf_attr(inlined, DW_AT_call_line, &attribute), &line) ||
	    dwarf_getsrcfiles(unit, &files, NULL))
		return (struct place){ 0 };
	return (struct place){ dwarf_filesrc(files, file, NULL, NULL), (int)line };
}

/* Adds the inlined calls under `scope` that hold the address, innermost first. */
// NOLINTNEXTLINE(misc-no-recursion): scopes nest.
static bool add_inlined(json_t *inlined, Dwarf_Die *scope, Dwarf_Addr address, Dwarf_Die *unit,
			struct place *place)
{
	Dwarf_Die child;

	for (int end = dwarf_child(scope, &child); !end; end = dwarf_siblingof(&child, &child)) {
		bool holds = dwarf_haspc(&child, address) > 0;

		if (!holds && dwarf_tag(&child) != DW_TAG_namespace)
			continue;
		if (!add_inlined(inlined, &child, address, unit, place) && !holds)
			continue;
		if (dwarf_tag(&child) == DW_TAG_inlined_subroutine) {
			json_t *call = json_object();

			set_function(call, name_of(&child));
			set_place(call, *place, unit);
			json_array_append_new(inlined, call);
			*place = call_site_of(&child, unit);
		}
		return true;
	}
	return false;
}

/* One by one, because clang writes no index of addresses. */
static Dwarf_Die *unit_at(Dwfl_Module *module, Dwarf_Addr address, Dwarf_Addr *bias)
{
	Dwarf_Die *unit = NULL;

	while ((unit = dwfl_module_nextcu(module, unit, bias)) &&
	       dwarf_haspc(unit, address - *bias) <= 0)
		continue;
	return unit;
}

/* A report has the offset as text, and a journal as a number. */
static uint64_t offset_of(const json_t *frame)
{
	return vb_number_of(frame, "offset") + strtoull(vb_string_of(frame, "offset"), NULL, 16);
}

static void name_frame(json_t *frame)
{
	Dwfl_Module *module = load(vb_string_of(frame, "module"), -1);
	Dwarf_Addr address = offset_of(frame), bias = 0;
	GElf_Off within = 0;
	GElf_Sym symbol;
	const char *name =
		module ? dwfl_module_addrinfo(module, address, &within, &symbol, NULL, NULL, NULL)
		       : NULL;
	Dwarf_Die *unit = module ? unit_at(module, address, &bias) : NULL;
	Dwarf_Line *line = unit ? dwarf_getsrc_die(unit, address - bias) : NULL;
	struct place place = { 0 };
	json_t *inlined = json_array();

	set_function(frame,
		     name && within < symbol.st_size ? name : vb_string_of(frame, "function"));
	if (line && !dwarf_lineno(line, &place.line)) {
		place.file = dwarf_linesrc(line, NULL, NULL);
		add_inlined(inlined, unit, address - bias, unit, &place);
	}
	set_place(frame, place, unit);
	json_object_set_new(frame, "inlined", inlined);
}

void vb_frames_name(json_t *stack)
{
	for (size_t i = 0; i < json_array_size(stack); i++) {
		if (!json_object_get(json_array_get(stack, i), "inlined"))
			name_frame(json_array_get(stack, i));
	}
}

static void add_flat(json_t *flat, json_t *call, const json_t *frame)
{
	const char *function = vb_string_of(call, "function");
	const char *module = vb_string_of(frame, "module");
	char *address = vb_text("%s+0x%" PRIx64, module, offset_of(frame));

	json_array_append_new(flat, json_pack("{ss ss ss ss ss sI sb}", "name",
					      *function ? function : basename(address), "function",
					      function, "module", module, "address", address,
					      "file", vb_string_of(call, "file"), "line",
					      (json_int_t)vb_number_of(call, "line"), "is_inlined",
					      call != frame));
	free(address);
}

json_t *vb_frames_flatten(const json_t *stack)
{
	json_t *flat = json_array();

	for (size_t i = 0; i < json_array_size(stack); i++) {
		json_t *frame = json_array_get(stack, i);
		const json_t *inlined = json_object_get(frame, "inlined");

		for (size_t j = 0; j < json_array_size(inlined); j++)
			add_flat(flat, json_array_get(inlined, j), frame);
		add_flat(flat, frame, frame);
	}
	return flat;
}

bool vb_frame_is_plumbing(const json_t *frame)
{
	const char *module = vb_string_of(frame, "module"), *file = vb_string_of(frame, "file");

	return is_libc(module) || vb_is_preloaded_library(module) ||
	       strstr(file, "/include/infiniband/") || strstr(file, "/include/rdma/rdma_");
}

void vb_frames_print(FILE *out, const json_t *stack)
{
	json_t *flat = vb_frames_flatten(stack);

	for (size_t i = 0; i < json_array_size(flat); i++) {
		const json_t *frame = json_array_get(flat, i);
		const char *function = vb_string_of(frame, "function");

		if (*vb_string_of(frame, "file"))
			vb_print_line(out, "    #%zu %s (%s:%" PRIu64 "%s)", i,
				      *function ? function : "?", vb_string_of(frame, "file"),
				      vb_number_of(frame, "line"),
				      json_is_true(json_object_get(frame, "is_inlined"))
					      ? ", inlined"
					      : "");
		else
			vb_print_line(out, "    #%zu %s (%s)", i, *function ? function : "?",
				      vb_string_of(frame, "address"));
		/* What calls main() is the same in every program. */
		if (!strcmp(function, "main"))
			break;
	}
	json_decref(flat);
}
