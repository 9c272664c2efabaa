// Finds its build id and its dynamic section by the linker's symbols, and not through the program headers.
#include <link.h>
#include <stdio.h>

extern const unsigned char build_id_note[] __attribute__((visibility("hidden")));

int main(void) {
    for (const volatile ElfW(Dyn) *entry = _DYNAMIC; entry->d_tag; entry++)
        if (entry->d_tag == DT_DEBUG && !entry->d_un.d_ptr) return 1;
    for (int index = 16; index < 36; index++) printf("%02x", build_id_note[index]);
}
