"""Puts Frida's cheapest probe on tick() of a process, and keeps it there until standard input ends."""

import importlib
import sys

PROBE = """
const hits = Memory.alloc(8);
const probe = new CModule("extern long hits; void onEnter(void *context) { hits++; }", { hits });
Interceptor.attach(DebugSymbol.getFunctionByName("tick"), probe);
Interceptor.flush();
rpc.exports.hits = () => hits.readU64().toNumber();
"""


def main() -> None:
    session = importlib.import_module("frida").attach(int(sys.argv[1]))
    script = session.create_script(PROBE)
    script.load()
    for _ in sys.stdin:
        print(script.exports_sync.hits(), flush=True)


main()
