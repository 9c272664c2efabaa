// A library with state of its own.
#include "hazard.h"

static int calls;

APART int plugin_entry(int n) { return n % 2 ? ++calls : calls * n; }
