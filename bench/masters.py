"""1,000 YARN masters that each call `allocate` once a second, against one real manager and agent.

One call in ten asks for a container, which the next call releases, so the manager also schedules and commits.
The baseline is ten such masters, on a manager that is otherwise idle.
"""

import argparse
import asyncio
import gc
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.live import Site
from tests.support.yarn_rpc import MASTER, Master, Rpc, ask, call_frame
from treadle.hadoop.messages import pb
from treadle.hadoop.wire import Reader


async def beat(master: Master, number: int, masters: int, seconds: int, took_s: list[float]) -> None:
    reader, writer = await asyncio.open_connection(sock=master.call.socket)
    answer, start = pb.AllocateResponse(), time.monotonic() + 1 + number / masters
    for second in range(seconds):
        await asyncio.sleep(start + second - time.monotonic())
        request = pb.AllocateRequest(
            response_id=answer.response_id,
            ask=[ask(1)] if (second + number) % 10 == 0 else [],
            release=[container.id for container in answer.allocated_containers],
        )
        writer.write(call_frame(MASTER, "allocate", request))
        body = Reader(await reader.readexactly(int.from_bytes(await reader.readexactly(4))))
        # From when the call was due, so that a slow answer cannot hide the wait of the next.
        took_s.append(time.monotonic() - start - second)
        if (header := body.message(pb.RpcResponseHeader)).status:
            raise RuntimeError(header.errorMsg)
        answer = body.message(pb.AllocateResponse)
    writer.close()


async def measure(masters: list[Master], seconds: int) -> list[float]:
    took_s: list[float] = []
    await asyncio.gather(*(beat(master, n, len(masters), seconds, took_s) for n, master in enumerate(masters)))
    return took_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--masters", type=int, default=1000)
    parser.add_argument("--seconds", type=int, default=20)
    options = parser.parse_args()
    gc.disable()  # A real master does not wait for the collections of a thousand others.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with tempfile.TemporaryDirectory() as folder:
        site = Site(Path(folder))
        try:
            site.up("--yarn", "--memory", "1T", vcores=4000)
            client = Rpc.as_user(site.state / "hadoop-conf")
            print(f"{'masters':>8} {'calls':>7} {'median':>9} {'99th percentile':>16}")
            for count in (10, options.masters):
                took_s = asyncio.run(measure([Master.unmanaged(client) for _ in range(count)], options.seconds))
                median_ms, p99_ms = (1000 * statistics.quantiles(took_s, n=100)[rank] for rank in (49, 98))
                print(f"{count:>8} {len(took_s):>7} {median_ms:>6.1f} ms {p99_ms:>13.1f} ms")
        finally:
            site.close()


if __name__ == "__main__":
    main()
