import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from demur.core.answers import new_id

FORKS = """
import os
from demur.core.answers import new_id
new_id()
child = os.fork()
os.write(1, f"{new_id()}\\n".encode())
os.wait() if child else os._exit(0)
"""


def test_threads_get_ids_that_differ_in_more_than_their_time():
    with ThreadPoolExecutor(4) as pool:
        ids = list(pool.map(lambda _: new_id(), range(2000)))
    assert {len(id) for id in ids} == {32}
    assert len({id[12:] for id in ids}) == 2000


def test_a_forked_process_does_not_repeat_its_parents_ids():
    first, second = subprocess.check_output([sys.executable, "-c", FORKS], text=True).split()
    assert first[12:] != second[12:]
