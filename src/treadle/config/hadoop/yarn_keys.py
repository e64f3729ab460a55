"""Which of Hadoop's keys is which of our settings, and why some of the others have none."""

import re
from collections.abc import Callable
from typing import Final

from treadle.config.values import parse_count, parse_flag, split_commas
from treadle.model.errors import InputError

NM: Final = "yarn.nodemanager."
RM: Final = "yarn.resourcemanager."
FAIR: Final = "yarn.scheduler.fair."
OF_CAPACITY: Final = (f"{RM}scheduler.monitor.", f"{RM}monitor.capacity.")
RESOURCE_TYPES: Final = "yarn.resource-types"
NO_SETTING: Final = "Treadle has no such setting"


class Unused(Exception):
    """A value that sets nothing. The text is the reason."""


def seconds(milliseconds: str) -> str:
    return f"{parse_count(milliseconds) / 1000:.3f}"


def _port(address: str) -> int:
    """The host is the old cluster's, and is never dialled or bound."""
    _, colon, port = address.rpartition(":")
    if not colon:
        raise Unused("it names no port")
    return parse_count(port)


def _unless(automatic: str, convert: Callable[[str], object]) -> Callable[[str], object]:
    def read(text: str) -> object:
        if text.lower() == automatic:
            raise Unused(f"{text} leaves it to the agent")
        return convert(text)

    return read


def _gpu_indexes(text: str) -> list[str]:
    cards = [re.fullmatch(r"([0-9]+)\s*:\s*[0-9]+", card) for card in split_commas(text)]
    if not all(cards):
        raise InputError(f"{text!r} is not auto, or cards as INDEX:MINOR, such as 0:0,1:1")
    return [card[1] for card in cards if card]


def _folders(text: str) -> list[str]:
    return [re.sub("^file:(//)?", "", folder) for folder in split_commas(text)]


SETTING_OF_KEY: Final[dict[str, tuple[str, Callable[[str], object]]]] = {
    f"{RM}address": ("manager.yarn.rpc_port", _port),
    f"{RM}webapp.address": ("manager.yarn.web_port", _port),
    "yarn.web-proxy.address": ("manager.yarn.proxy_port", _port),
    f"{RM}am.max-attempts": ("manager.yarn.max_master_attempts", parse_count),
    "yarn.am.liveness-monitor.expiry-interval-ms": ("manager.yarn.master_timeout", seconds),
    f"{RM}rm.container-allocation.expiry-interval-ms": ("manager.yarn.grant_timeout", seconds),
    "yarn.nm.liveness-monitor.expiry-interval-ms": ("manager.node_timeout", seconds),
    "yarn.scheduler.maximum-allocation-mb": ("manager.yarn.max_container_memory", parse_count),
    "yarn.scheduler.maximum-allocation-vcores": ("manager.yarn.max_container_vcores", parse_count),
    f"{FAIR}preemption": ("manager.preemption", parse_flag),
    f"{FAIR}waitTimeBeforeKill": ("manager.preemption_grace", seconds),
    f"{RM}scheduler.monitor.enable": ("manager.preemption", parse_flag),
    f"{RM}monitor.capacity.preemption.max_wait_before_kill": ("manager.preemption_grace", seconds),
    f"{FAIR}user-as-default-queue": ("manager.user_as_default_queue", parse_flag),
    f"{FAIR}allow-undeclared-pools": ("manager.allow_undeclared_queues", parse_flag),
    f"{NM}resource.memory-mb": ("agent.memory", _unless("-1", parse_count)),
    f"{NM}resource.cpu-vcores": ("agent.vcores", _unless("-1", parse_count)),
    f"{NM}numa-awareness.enabled": ("agent.yarn.numa_aware", parse_flag),
    f"{NM}linux-container-executor.cgroups.strict-resource-usage": ("agent.yarn.strict_cpu", parse_flag),
    f"{NM}pmem-check-enabled": ("agent.yarn.limit_memory", parse_flag),
    f"{NM}address": ("agent.yarn.rpc_port", _port),
    f"{NM}webapp.address": ("agent.yarn.http_port", _port),
    "mapreduce.shuffle.port": ("agent.yarn.shuffle_port", parse_count),
    "spark.shuffle.service.port": ("agent.yarn.spark_shuffle.port", parse_count),
    "spark.authenticate": ("manager.yarn.spark_shuffle_needs_secret", parse_flag),
    f"{NM}local-dirs": ("agent.yarn.local_dirs", _folders),
    f"{NM}localizer.cache.target-size-mb": ("agent.yarn.cache", parse_count),
    f"{NM}env-whitelist": ("agent.yarn.inherit_env", split_commas),
    "net.topology.script.file.name": ("agent.rack_script", str),
    f"{NM}health-checker.interval-ms": ("agent.health.interval", seconds),
    f"{NM}health-checker.timeout-ms": ("agent.health.timeout", seconds),
    f"{NM}disk-health-checker.min-free-space-per-disk-mb": ("agent.health.min_free_disk", _unless("0", parse_count)),
    f"{NM}resource-plugins.gpu.allowed-gpu-devices": ("agent.hardware.gpu_indexes", _unless("auto", _gpu_indexes)),
    f"{NM}resource-plugins.fpga.allowed-fpga-devices": ("agent.hardware.fpga_minors", _unless("auto", split_commas)),
    f"{NM}resource-plugins.fpga.available-devices": ("agent.hardware.fpgas", str),
    f"{NM}resource-plugins.fpga.device-discovery-script": ("agent.hardware.fpga_script", str),
}
_REASONS: Final = {
    r"timeline|metrics-?publisher": "there is no timeline service",
    r"docker|\.runtime\.linux\.": "images run under Apptainer or Podman, as [agent.images] sets",
    r"^yarn\.scheduler\.capacity\.": "the Capacity Scheduler's keys are read only in capacity-scheduler.xml",
    r"monitor\.enable$|max_wait_before_kill$": "it is the Capacity Scheduler's, whose queues are not in use",
    r"\.capacity\.|\.monitor\.(?!enable)": "Treadle preempts just what lets a starved task start, at once",
    r"max-application-priority": "a plain user's priority is cut to 0; see max_priority in a queue file",
    r"\.fair\.(preemption$|waitTime|user-as|allow-und|allocation)": "the Capacity Scheduler's queues are in use",
    r"hostname|bind-host": "hosts are named by --listen and --advertise",
    r"\.ha\.|zk|zookeeper|store|recovery|failover": "Treadle has its own store and failover; see --store",
    r"log-aggregation|log-dirs?|\.log\.": "logs stay with the agents; see upload_logs",
    r"(minimum|increment)-allocation": "sizes are not rounded",
    r"vmem": "virtual memory is not limited",
    r"container-executor|\.memory\.en": "the agent sets up cgroups and users by itself",
    r"node-labels": "a partition is the node's label `partition`; see --label",
    r"nodes\.(in|ex)clude-path": "nodes join with a token, and leave by `treadle node drain`",
    r"path-to-discovery": "vendors' tools are found on the agent's PATH",
    r"^yarn\.acl\.enable": "access is always checked",
    r"address": "that service shares another's port, or has none",
}


def why_ignored(key: str) -> str:
    for pattern, reason in _REASONS.items():
        if re.search(pattern, key):
            return reason
    return NO_SETTING
