# Generated from the table in model/job_spec.py by `python -m tests.promises.surface`. Do not edit.
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from os import PathLike
from typing import Literal, TypedDict

class JobOptions(TypedDict, total=False):
    name: str
    queue: str
    comment: str
    memory: int | str
    vcores: float
    resources: Mapping[str, int]
    exclusive: bool
    count: int
    array: str
    each: Iterable[object]
    grid: Mapping[str, Iterable[object]]
    throttle: int
    output: str
    error: str
    truncate_output: bool
    input_file: str
    no_copy: bool
    on_end: str
    notify: str | Sequence[str]
    hold: bool
    cwd: str | PathLike[str]
    image: str | PathLike[str]
    mounts: str | Sequence[str]
    gang: bool
    nodes: int
    ranks: int
    same: str
    after: str | Sequence[str]
    depends: str | Sequence[str]
    keep_if_unsatisfiable: bool
    singleton: bool
    begin: str | datetime | timedelta
    time: float | str | timedelta
    signal: str
    grace: float | str | timedelta
    sigterm: Literal["all", "parents"]
    start_within: float | str | timedelta
    retries: int
    retry_delay: float | str | timedelta
    no_requeue: bool
    max_failures: int
    priority: int
    env: Mapping[str, str]
    input: bytes
    wait_for_nodes: bool
    tags: str | Sequence[str]
    job_tags: str | Sequence[str]
    constraint: str | Sequence[str]
    one_per_node: bool
    max_per_node: int
    max_per_rack: int
    near: str | Sequence[str]
    labels: Mapping[str, str]
    prefer_nodes: str | Sequence[str]
    prefer_racks: str | Sequence[str]
    on_nodes: str | Sequence[str]
    avoid_nodes: str | Sequence[str]
    numa: Literal["single", "any"]
    gpus: float
    gpu_model: str | Sequence[str]
    gpu_memory: int | str
    gpu_numbers: bool
    fpgas: int
    fpga_type: str
    bitstream: str | PathLike[str]
