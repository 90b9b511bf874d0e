/* Rewrites this library's own table of imported functions. */
#include "devtools/imports.h"

#include <link.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/compiler.h"

/* The linker defines it at the start of each library. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
extern char __ehdr_start[] __attribute__((visibility("hidden")));

/* The loader has already added the library's base to the entries that are addresses. */
static uintptr_t dynamic_entry(Elf64_Sxword tag)
{
	const Elf64_Dyn *entry = _DYNAMIC;

	while (entry->d_tag != DT_NULL && entry->d_tag != tag)
		entry++;
	return entry->d_un.d_val;
}

/* The loader made the whole pages of this segment, which holds the addresses, read-only. */
static bool protect_bindings(int protection)
{
	const Elf64_Ehdr *header = (const void *)__ehdr_start;
	const Elf64_Phdr *segments = (const void *)(__ehdr_start + header->e_phoff);
	uintptr_t page_mask = -(uintptr_t)getpagesize();

	for (int i = 0; i < header->e_phnum; i++) {
		uintptr_t start = (uintptr_t)__ehdr_start + segments[i].p_vaddr;
		uintptr_t end = (start + segments[i].p_memsz) & page_mask;

		start &= page_mask;
		if (segments[i].p_type == PT_GNU_RELRO)
			return !syscall(SYS_mprotect, start, end - start, (long)protection);
	}
	return true;
}

static bool is_binding(uint32_t type)
{
	return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT ||
	       type == R_AARCH64_JUMP_SLOT || type == R_AARCH64_GLOB_DAT;
}

static void rebind_table(Elf64_Sxword table, Elf64_Sxword size,
			 void *(*choose)(const char *name, void *bound))
{
	const Elf64_Rela *relocations = (const void *)dynamic_entry(table);
	const Elf64_Sym *symbols = (const void *)dynamic_entry(DT_SYMTAB);
	const char *names = (const void *)dynamic_entry(DT_STRTAB);

	for (size_t i = 0; i < dynamic_entry(size) / sizeof(*relocations); i++) {
		const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(relocations[i].r_info)];
		void **slot = (void *)(__ehdr_start + relocations[i].r_offset);

		if (is_binding(ELF64_R_TYPE(relocations[i].r_info)) &&
		    symbol->st_shndx == SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC)
			*slot = choose(names + symbol->st_name, *slot);
	}
}

/* The libraries are linked with -z now, so every call is bound by the time a constructor runs. */
void vb_rebind_imports(void *(*choose)(const char *name, void *bound))
{
	if (!protect_bindings(PROT_READ | PROT_WRITE))
		return;
	rebind_table(DT_RELA, DT_RELASZ, choose);
	rebind_table(DT_JMPREL, DT_PLTRELSZ, choose);
	protect_bindings(PROT_READ);
}
