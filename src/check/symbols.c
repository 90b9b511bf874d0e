/* Finds a function's name in the symbol table of an ELF file. */
#include "check/symbols.h"

#include <fcntl.h>
#include <link.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "base/compiler.h"

typedef ElfW(Ehdr) elf_header;
typedef ElfW(Shdr) elf_section;
typedef ElfW(Sym) elf_symbol;

static bool read_at(int fd, void *to, size_t size, uint64_t offset)
{
	return pread(fd, to, size, (off_t)offset) == (ssize_t)size;
}

static bool read_section(int fd, const elf_header *header, unsigned index, elf_section *section)
{
	return index < header->e_shnum &&
	       read_at(fd, section, sizeof(*section), header->e_shoff + index * sizeof(*section));
}

/* The offset of its name among the table's strings, or 0. */
static uint32_t find_function(int fd, const elf_section *table, uintptr_t address)
{
	elf_symbol symbols[128];

	for (uint64_t done = 0; done < table->sh_size; done += sizeof(symbols)) {
		size_t size = VB_MIN(sizeof(symbols), table->sh_size - done);

		if (!read_at(fd, symbols, size, table->sh_offset + done))
			break;
		for (size_t i = 0; i < size / sizeof(*symbols); i++) {
			if (ELF64_ST_TYPE(symbols[i].st_info) == STT_FUNC &&
			    address - symbols[i].st_value < symbols[i].st_size)
				return symbols[i].st_name;
		}
	}
	return 0;
}

static void read_name(int fd, uintptr_t address, char *name, size_t size)
{
	elf_section table, strings;
	elf_header header;

	if (!read_at(fd, &header, sizeof(header), 0) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
		return;
	for (unsigned i = 0; read_section(fd, &header, i, &table); i++) {
		uint32_t at = table.sh_type == SHT_SYMTAB ? find_function(fd, &table, address) : 0;

		if (at && read_section(fd, &header, table.sh_link, &strings)) {
			ssize_t length = pread(fd, name, size - 1, (off_t)(strings.sh_offset + at));

			name[VB_MAX(length, 0)] = '\0';
			return;
		}
	}
}

void vb_symbol_name(const char *path, uintptr_t address, char *name, size_t size)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return;
	read_name(fd, address, name, size);
	close(fd);
}
