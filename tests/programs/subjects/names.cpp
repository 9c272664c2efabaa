// Procedures whose symbols are mangled.
#include "hazard.h"

namespace geometry {
struct Square {
    APART int area(int side) const { return side * side + sink; }
};
template <typename T> APART T twice(T value) { return value * 2 + sink; }
}  // namespace geometry

int main() { printf("%d %ld\n", geometry::Square().area(3), geometry::twice(4L)); }
