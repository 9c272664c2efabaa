// Ordinary C++, with the kinds of function that a report of coverage can get wrong.
#include <algorithm>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "../subjects/../parts/./halves.h"

struct Shape {
    virtual ~Shape() {}
    virtual double area() const = 0;
    virtual void never_shown() {
        std::cout << name;
    }
    std::string name = "shape";
};

struct Square : Shape {
    double side;
    Square(double side) : side(side) {}
    double area() const override { return side * side; }
};

static int never_tripled(int number)
{
    return number * 3;
}

static std::string greeting = "hello";

template <class Number> Number twice(Number number) {
    if (number > 100)
        throw std::runtime_error("too large");
    return number + number;
}

int main(int count, char **) {
    std::map<std::string, std::unique_ptr<Shape>> shapes;
    for (int side = 0; side < 20; side++)
        shapes[std::to_string(side)] = std::make_unique<Square>(side);
    std::function<int(int)> idle = [](int number) { return never_tripled(number); };
    struct Local {
        virtual int never_asked() {
            return 4;
        }
    } local;
    std::vector<double> areas;
    for (auto &shape : shapes)
        areas.push_back(shape.second->area());
    std::sort(areas.begin(), areas.end(), [](double one, double other) { return one > other; });
    try {
        std::cout << greeting << twice(count) << twice(areas[0]);
    } catch (const std::exception &error) {
        std::cout << error.what();
    }
    if (count > 5)
        return idle(count) + static_cast<Local *volatile>(&local)->never_asked();
    else
        return half(count - 1);
}

void never_last() {
    std::cout << greeting;
}
