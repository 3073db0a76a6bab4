"""The real server, with members that stop while a file exists: python gated_server.py FILE ..."""

import sys
import time
from pathlib import Path

from demur.cli.main import main
from demur.engine.cpu import CpuEngine

barrier = Path(sys.argv.pop(1))
run = CpuEngine.run


def held(engine, tensors):
    with barrier.with_suffix(".runs").open("a") as runs:
        print(len(tensors[0]), file=runs)
    while barrier.exists():
        time.sleep(0.01)
    return run(engine, tensors)


CpuEngine.run = held
main()
