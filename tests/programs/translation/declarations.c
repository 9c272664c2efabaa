// Procedures that are translated rightly only with their signatures.
struct point { float x, y, z; };

#ifdef DRIVER
#include <stdio.h>

struct point scale(struct point, float);
double old_style();

int main(void) { printf("%g %g\n", scale((struct point){1, 2, 3}, 4).z, old_style(7.5, 2.25)); }
#else
struct point scale(struct point it, float by) { return (struct point){it.x, it.y, it.z * by}; }

// Its callers pass doubles.
double old_style(a, b) float a, b; { return a - b; }
#endif
