// Leaves the sandbox to the plug-in that $PLUGIN names, which enters it as it is loaded.
#include <dlfcn.h>
#include <sys/resource.h>

#include "hazard.h"

APART void enter_sandbox(void) { CHECK(dlopen(getenv("PLUGIN"), RTLD_NOW)); }

#ifdef LIMITS
// This makes a trace start with a small mapping.
int limit_memory(const struct rlimit *limit) { return setrlimit(RLIMIT_AS, limit); }
#endif

void enter_jail(void) { abort(); }
void take_gs(void) { abort(); }
int is_gs_intact(void) { abort(); }
void bare_clone(int (*task)(void *)) { abort(); }
