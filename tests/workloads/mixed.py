"""Calls, dictionaries, strings, sorting and errors; prints one checksum. The argument is the rounds."""

import re
import sys
from collections.abc import Iterator

seed = 12345
total = 0


def random_below(limit: int) -> int:
    global seed
    seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
    return (seed >> 8) % limit


def mix(value: int) -> None:
    global total
    total = (total * 31 + value) & 0xFFFFFFFF


def fibonacci(n: int) -> int:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


class Vector:
    def __init__(self, x: int, y: int) -> None:
        self.x, self.y = x, y

    def __add__(self, other: "Vector") -> "Vector":
        return Vector(self.x + other.x, self.y + other.y)

    def dot(self, other: "Vector") -> int:
        return self.x * other.x + self.y * other.y


def risky(n: int) -> int:
    if n % 4 == 0:
        raise ValueError(n)
    return n


def squares(limit: int) -> Iterator[int]:
    for n in range(limit):
        yield n * n


def one_round() -> None:
    mix(fibonacci(24))
    position, step = Vector(0, 0), Vector(1, 2)
    for _ in range(20000):
        position = position + step
        mix(position.dot(step))
    sums: dict[int, int] = {}
    for n in range(30000):
        key = random_below(5000)
        sums[key] = sums.get(key, 0) + n
    mix(sum(key * value for key, value in sums.items()))
    words = [f"w{random_below(9999)}_{n:x}" for n in range(10000)]
    text = " ".join(words)
    mix(len(re.findall(r"w(\d+)_", text)) + len(text.upper().replace("_", "--").split()))
    words.sort(key=lambda word: (len(word), word))
    mix(len(words[5000]))
    for n in range(20000):
        try:
            mix(risky(n))
        except ValueError as error:
            mix(error.args[0])
    mix(sum(squares(50000)))


for _ in range(int(sys.argv[1])):
    one_round()
print(total)
