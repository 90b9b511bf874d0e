/* Every way through libc into the devices' sysfs tree. */
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <net/if.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/faults.h"
#include "support/harness.h"

#define CLASS "/sys/class/infiniband"
#define DEVICE CLASS "/verbena0"
#define PORT DEVICE "/ports/1"
#define PCI "/sys/devices/pci5642:00/5642:00:00.0"
#define ACTIVE "4: ACTIVE\n"

/* Closes the descriptor. */
static const char *text_in(int fd)
{
	static char text[256];
	ssize_t length = read(fd, text, sizeof(text) - 1);

	REQUIRE(length >= 0 && !close(fd));
	text[length] = '\0';
	return text;
}

static const char *text_of(const char *path)
{
	return text_in(open(path, O_RDONLY));
}

static void *function(const char *name)
{
	void *found = dlsym(RTLD_DEFAULT, name);

	note_case("%s", name);
	REQUIRE(found);
	return found;
}

TEST(every_form_of_open_reads_an_attribute)
{
	static const char *const plain[] = { "open", "open64", "__open_2", "__open64_2" };
	static const char *const at[] = { "openat", "openat64", "__openat_2", "__openat64_2" };
	int port = open(PORT, O_RDONLY | O_DIRECTORY), copy = dup(port);
	char line[32];

	for (size_t i = 0; i < COUNT_OF(plain); i++) {
		int (*by_path)(const char *, int) = function(plain[i]);

		assert_string_equal(text_in(by_path(PORT "/state", O_RDONLY)), ACTIVE);

		int (*by_descriptor)(int, const char *, int) = function(at[i]);

		assert_string_equal(text_in(by_descriptor(copy, "../1/state", O_RDONLY)), ACTIVE);
	}
	REQUIRE(!close(port) && !close(copy));

	FILE *stream = fopen(PORT "/state", "r");

	REQUIRE(stream);
	assert_string_equal(fgets(line, sizeof(line), stream), ACTIVE);
	REQUIRE(freopen(DEVICE "/node_type", "r", stream));
	assert_string_equal(fgets(line, sizeof(line), stream), "1: CA\n");
	REQUIRE(!fclose(stream));
}

TEST(every_form_of_stat_names_the_same_file)
{
	struct stat first, other;
	struct statx extended;
	int fd = open(PORT "/state", O_RDONLY);

	REQUIRE(!stat(PORT "/state", &first));
	assert_int_equal(first.st_mode, S_IFREG | 0444);
	REQUIRE(!fstat(fd, &other) && !memcmp(&first, &other, sizeof(first)));
	REQUIRE(!fstatat(fd, "", &other, AT_EMPTY_PATH) && other.st_ino == first.st_ino);
	REQUIRE(!lstat(PCI "/infiniband/verbena0/ports/1/state", &other));
	assert_int_equal(other.st_ino, first.st_ino);
	REQUIRE(!statx(AT_FDCWD, PORT "/state", 0, STATX_INO, &extended));
	assert_int_equal(extended.stx_ino, first.st_ino);
	REQUIRE(!stat(PORT "/rate", &other) && other.st_ino != first.st_ino);
	REQUIRE(!lstat(DEVICE, &other) && S_ISLNK(other.st_mode));
	REQUIRE(!lstat(DEVICE "/", &other) && S_ISDIR(other.st_mode));
	REQUIRE(!stat("/dev/infiniband/verbena0", &other) && S_ISCHR(other.st_mode));
	REQUIRE(!eaccess("/dev/infiniband/verbena0", R_OK | W_OK) && !close(fd));
	assert_int_equal(access(PORT "/state", W_OK), -1);
}

static const struct {
	const char *name, *path;
	int flags, error;
} refusals[] = {
	{ "another_device", CLASS "/verbena9", O_RDONLY, ENOENT },
	{ "part_of_a_name", CLASS "/verbena", O_RDONLY, ENOENT },
	{ "another_port", DEVICE "/ports/0", O_RDONLY, ENOENT },
	{ "a_name_like_ours", CLASS "x", O_RDONLY, ENOENT },
	{ "below_a_file", PORT "/state/", O_RDONLY, ENOTDIR },
	{ "a_file_as_a_directory", PORT "/state", O_DIRECTORY, ENOTDIR },
	{ "writing", PORT "/state", O_WRONLY, EACCES },
	{ "writing_a_directory", PORT, O_RDWR, EISDIR },
	{ "a_link", DEVICE, O_NOFOLLOW, ELOOP },
	{ "a_device", "/dev/infiniband/rdma_cm", O_RDWR, ENXIO },
};

TEST_EACH(open_refuses, refusals)
{
	assert_int_equal(open(row->path, row->flags), -1);
	assert_int_equal(errno, row->error);
}

static const struct {
	const char *name, *path, *real;
} routes[] = {
	{ "into_the_pci_folder", DEVICE "/../..", PCI },
	{ "by_its_link", DEVICE "//device/.", PCI },
	{ "from_the_bus", "/sys/bus/pci/devices/5642:00:00.0", PCI },
	{ "through_the_hosts", "/sys/class/net/../infiniband/verbena0/device", PCI },
	{ "out_by_dots", CLASS "/../net", "/sys/class/net" },
	{ "out_by_a_link", PCI "/subsystem/../..", "/sys" },
};

TEST_EACH(realpath_goes, routes)
{
	char real[PATH_MAX], *allocated = realpath(row->path, NULL);

	assert_string_equal(realpath(row->path, real), row->real);
	assert_string_equal(allocated, row->real);
	free(allocated);
}

TEST(a_link_is_relative_and_is_cut_to_fit)
{
	char target[64] = "";

	assert_int_equal(readlink(DEVICE "/device", target, 5), 5);
	assert_string_equal(target, "../..");
	REQUIRE(readlink(DEVICE "/device", target, sizeof(target)) > 0);
	assert_string_equal(target, "../../../5642:00:00.0");
	REQUIRE(readlink(PORT, target, sizeof(target)) < 0 && errno == EINVAL);
}

TEST(a_program_enters_the_tree_and_leaves_it)
{
	int home = open(".", O_PATH);
	char path[PATH_MAX];

	REQUIRE(!chdir("/sys") && !chdir("class/infiniband/verbena0"));
	assert_string_equal(getcwd(path, sizeof(path)), PCI "/infiniband/verbena0");
	REQUIRE(!getcwd(path, 8) && errno == ERANGE);
	assert_string_equal(text_of("ports/1/state"), ACTIVE);
	REQUIRE(chdir("node_guid") && errno == ENOTDIR);
	REQUIRE(!chdir("../../../.."));
	assert_string_equal(getcwd(path, sizeof(path)), "/sys/devices");
	REQUIRE(!fchdir(home) && !close(home) && access("ports", F_OK));
}

static int is_ours(const struct dirent *entry)
{
	return !strncmp(entry->d_name, "infiniband", strlen("infiniband"));
}

TEST(a_directory_of_the_hosts_lists_ours_too)
{
	struct dirent **entries;
	glob_t found;

	assert_int_equal(scandir("/dev/", &entries, is_ours, alphasort), 1);
	assert_int_equal(entries[0]->d_type, DT_DIR);
	free(entries[0]);
	free(entries);
	assert_int_equal(glob("/sys/*/inf*/*/ports/*/st?te", 0, NULL, &found), 0);
	assert_int_equal(glob("/sys/class/ne?", GLOB_APPEND | GLOB_MARK, NULL, &found), 0);
	assert_int_equal(found.gl_pathc, 2);
	assert_string_equal(found.gl_pathv[0], PORT "/state");
	assert_string_equal(found.gl_pathv[1], "/sys/class/net/");
	globfree(&found);
}

TEST(a_listing_can_be_read_again)
{
	DIR *stream = opendir(DEVICE "/ports");

	REQUIRE(stream);
	assert_string_equal(readdir(stream)->d_name, ".");

	long second = telldir(stream);

	assert_string_equal(readdir(stream)->d_name, "..");
	assert_string_equal(readdir(stream)->d_name, "1");
	assert_null(readdir(stream));
	seekdir(stream, second);
	assert_string_equal(readdir(stream)->d_name, "..");
	rewinddir(stream);
	assert_string_equal(readdir(stream)->d_name, ".");
	assert_string_equal(text_in(openat(dirfd(stream), "1/state", O_RDONLY)), ACTIVE);
	REQUIRE(!closedir(stream));
}

static char trail[256];

static void add_to_trail(const char *name, int mark)
{
	snprintf(trail + strlen(trail), sizeof(trail) - strlen(trail), "%s%c ", name, mark);
}

static int by_name(const FTSENT **one, const FTSENT **other)
{
	return strcmp((*one)->fts_name, (*other)->fts_name);
}

TEST(fts_walks_in_order_and_obeys_wishes)
{
	FTS *walk = fts_open((char *[]){ PORT "/pkeys", PORT "/gid_attrs", NULL }, FTS_PHYSICAL,
			     by_name);

	*trail = '\0';
	for (FTSENT *entry; (entry = fts_read(walk));) {
		add_to_trail(entry->fts_name, entry->fts_info == FTS_D	  ? '('
					      : entry->fts_info == FTS_DP ? ')'
									  : '.');
		if (entry->fts_info == FTS_D && entry->fts_level == 1)
			fts_set(walk, entry, FTS_SKIP);
		if (entry->fts_info == FTS_F)
			assert_string_equal(text_of(entry->fts_accpath), "0xffff\n");
	}
	assert_string_equal(trail,
			    "gid_attrs( ndevs( ndevs) types( types) gid_attrs) pkeys( 0. pkeys) ");
	REQUIRE(!fts_close(walk));
}

static int note_visit(const char *path, const struct stat *status, int type, struct FTW *position)
{
	struct stat here;

	REQUIRE(!lstat(path + position->base, &here) && here.st_ino == status->st_ino);
	add_to_trail(path + position->base, type == FTW_DP ? ')' : type == FTW_SL ? '@' : '.');
	return 0;
}

TEST(nftw_visits_each_file_from_its_directory)
{
	const int flags = FTW_PHYS | FTW_DEPTH | FTW_CHDIR;

	*trail = '\0';
	REQUIRE(!nftw(CLASS, note_visit, 4, flags) && !nftw(PORT "/pkeys", note_visit, 4, flags));
	assert_string_equal(trail, "verbena0@ infiniband) 0. pkeys) ");
	REQUIRE(nftw(PORT "/none", note_visit, 4, flags) < 0 && errno == ENOENT);
}

TEST(a_file_that_is_kept_open_shows_the_present_value)
{
	struct ibv_context *context = ENDPOINT()->context;
	int unread = open(PORT "/state", O_RDONLY), rewound = open(PORT "/state", O_RDONLY);
	FILE *stream = fopen(PORT "/state", "r");
	struct ibv_port_attr port;
	char line[32];

	/* perftest goes back to the start long before it reads again. */
	REQUIRE(read(rewound, line, sizeof(line)) > 0 && !lseek(rewound, 0, SEEK_SET));
	REQUIRE(stream && fgets(line, sizeof(line), stream) && getc(stream) == EOF);
	inject("port-down");
	WAIT_UNTIL(!ibv_query_port(context, 1, &port) && port.state == IBV_PORT_DOWN);
	assert_string_equal(text_in(unread), "1: DOWN\n");
	assert_string_equal(text_in(rewound), "1: DOWN\n");
	REQUIRE(!fseek(stream, 0, SEEK_SET));
	assert_string_equal(fgets(line, sizeof(line), stream), "1: DOWN\n");
	REQUIRE(!fclose(stream));
}

static const char *gid_file(const char *folder, int index)
{
	static char path[128];

	snprintf(path, sizeof(path), PORT "/%s/%d", folder, index);
	return path;
}

TEST(the_gid_files_agree_with_the_verbs)
{
	struct ibv_context *context = ENDPOINT()->context;
	struct ibv_port_attr port;
	char expected[64];

	REQUIRE(!ibv_query_port(context, 1, &port));
	for (int i = 0; i < port.gid_tbl_len; i++) {
		struct ibv_gid_entry entry = { 0 };
		bool is_used = !ibv_query_gid_ex(context, 1, i, &entry, 0);
		int type = open(gid_file("gid_attrs/types", i), O_RDONLY);

		note_case("GID %d", i);
		for (size_t at = 0; at < sizeof(entry.gid); at += 2)
			sprintf(expected + at / 2 * 5, "%02x%02x%c", entry.gid.raw[at],
				entry.gid.raw[at + 1], at < 14 ? ':' : '\n');
		assert_string_equal(text_of(gid_file("gids", i)), expected);
		if (!is_used) {
			REQUIRE(read(type, expected, 1) < 0 && errno == EINVAL && !close(type));
			continue;
		}
		assert_string_equal(text_in(type), "RoCE v2\n");
		REQUIRE(if_indextoname(entry.ndev_ifindex, expected));
		memcpy(expected + strlen(expected), "\n", 2);
		assert_string_equal(text_of(gid_file("gid_attrs/ndevs", i)), expected);
	}
	assert_int_equal(access(gid_file("gids", port.gid_tbl_len), F_OK), -1);
}
