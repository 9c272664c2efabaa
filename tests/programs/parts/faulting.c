// It has no handler, and tells the program's of two loads: by a pointer, and by a symbol.
#include "faults.h"

__asm__(".text; .globl by_pointer, by_symbol, exported_load\n"
        FUNCTION(by_pointer, CLEAR ".Lload:" LOAD "ret\n")
        FUNCTION(by_symbol, CLEAR "exported_load:" LOAD "ret\n"));
HIDDEN extern char load[] __asm__(".Lload");

void *listed_load(void) { return load; }
