"""Runs a command, and delays each direction of its standard streams by 25 ms."""

import os
import queue
import subprocess
import sys
import threading
import time

DELAY = 0.025


def carry(source: int, sink: int) -> None:
    on_the_way: queue.Queue[tuple[float, bytes]] = queue.Queue()

    def take() -> None:
        while piece := os.read(source, 1 << 20):
            on_the_way.put((time.monotonic() + DELAY, piece))
        on_the_way.put((0.0, b""))

    threading.Thread(target=take, daemon=True).start()
    with open(sink, "wb") as output:
        while (item := on_the_way.get())[1]:
            time.sleep(max(0.0, item[0] - time.monotonic()))
            output.write(item[1])
            output.flush()


def main() -> None:
    (its_input, to_it), (from_it, its_output) = os.pipe(), os.pipe()
    command = subprocess.Popen(sys.argv[1:], stdin=its_input, stdout=its_output)
    os.close(its_input)
    os.close(its_output)
    threading.Thread(target=carry, args=(0, to_it), daemon=True).start()
    carry(from_it, 1)
    os._exit(command.wait())


main()
