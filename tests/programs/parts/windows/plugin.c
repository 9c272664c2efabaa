#include "api.h"

NOINLINE int plugin_helper(int x) { return x % 3 ? x : -x; }
EXPORTED int plugin_work(int x) { return plugin_helper(x) + 1; }
EXPORTED double plugin_sum(double a, double b, double c, double d) { return a + 2 * b + 3 * c + 4 * d; }
