// Stands in for Microsoft's C library.
#include "api.h"

// A library has none.
__attribute__((weak)) int main(void);
int _fltused;
void *type_info_vtable[1] __asm__("??_7type_info@@6B@");

void mainCRTStartup(void) { exit(main()); }
int _DllMainCRTStartup(void) { return 1; }
