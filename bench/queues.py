"""What a submission costs the manager among 5,000 queues, if its queue is not one of them: `python bench/queues.py`."""

import tempfile
from pathlib import Path

from tasks import cluster

from treadle.library.discovery import open_api
from treadle.model.job_spec import JobSpec

QUEUES = 5000
JOBS = 100
ROUNDS = 3


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "queues.toml")).write_text("".join(f"[queues.team{n}-batch]\n" for n in range(QUEUES)))
        with cluster("--queues", str(file)) as up:
            api = open_api(None, create=False)

            def cpu_ms(names: list[str]) -> float:
                began_s = up.cpu_s()
                for name in names:
                    api.submit(JobSpec(["true"], queue=name, hold=True))
                return (up.cpu_s() - began_s) * 1000 / len(names)

            # The cases take turns and the best of each counts, since a shared machine's speed drifts.
            rounds = [
                [
                    cpu_ms([f"team{n}-{ending}" for n in range(first, QUEUES, QUEUES // JOBS)])
                    for ending in ("batch", "btach")
                ]
                for first in range(ROUNDS)
            ]
    known_ms, unknown_ms = map(min, zip(*rounds, strict=True))
    print(f"A submission to one of {QUEUES:,} queues: {known_ms:.2f} ms of the manager's CPU")
    print(f"To a mistyped one: {unknown_ms:.2f} ms, {unknown_ms / known_ms:.1f} times that")


if __name__ == "__main__":
    main()
