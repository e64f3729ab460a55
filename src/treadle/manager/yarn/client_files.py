"""What a user's YARN clients need as HADOOP_CONF_DIR: where the managers are, and a token."""

import socket
from contextlib import suppress

from treadle.config.hadoop_conf import HadoopConf
from treadle.config.settings import ManagerSettings
from treadle.hadoop.tokens import HTTP_HEADER, TokenFile
from treadle.manager.yarn.sign_in import user_token
from treadle.protocol.files import Address, YarnAddresses

RETRY_INTERVAL_MS = "500"


def client_files(
    user: str,
    token_digest: str,
    managers: list[YarnAddresses],
    settings: ManagerSettings,
    sites_own: dict[str, dict[str, str]],
) -> HadoopConf:
    """`managers` has this one first."""
    # Clients pick a token by the numeric address that they connect to.
    service = ",".join(str(_numeric(manager.rpc)) for manager in managers)
    token = user_token(user, token_digest, service)
    site = {
        **_addresses(managers[0], ""),
        "yarn.resourcemanager.am.max-attempts": str(settings.yarn.max_master_attempts),
        # Hadoop's own pause is half a minute, which would be most of what a restart costs.
        "yarn.resourcemanager.connect.retry-interval.ms": RETRY_INTERVAL_MS,
        "yarn.client.nodemanager-connect.retry-interval-ms": RETRY_INTERVAL_MS,
        "yarn.client.failover-sleep-base-ms": RETRY_INTERVAL_MS,
        "yarn.client.failover-sleep-max-ms": RETRY_INTERVAL_MS,
        "yarn.client.failover-max-attempts": "1800",
    }
    if len(managers) > 1:
        names = [f"rm{number}" for number in range(1, len(managers) + 1)]
        site |= {"yarn.resourcemanager.ha.enabled": "true", "yarn.resourcemanager.ha.rm-ids": ",".join(names)}
        for name, manager in zip(names, managers, strict=True):
            site |= _addresses(manager, f".{name}")
    else:
        # A master's pages admit this host alone. Without the key, they admit every manager's.
        site["yarn.web-proxy.address"] = str(managers[0].proxy)
    files = {
        "core-site.xml": {"fs.defaultFS": "file:///"},
        "yarn-site.xml": site,
        "mapred-site.xml": {"mapreduce.framework.name": "yarn"},
    }
    files |= {name: files.get(name, {}) | properties for name, properties in sites_own.items()}
    return HadoopConf(files, TokenFile({service.encode(): token}, {}).encode(), f"{HTTP_HEADER}: {token.as_text()}")


def _addresses(manager: YarnAddresses, suffix: str) -> dict[str, str]:
    return {
        f"yarn.resourcemanager.hostname{suffix}": manager.rpc.host,
        f"yarn.resourcemanager.address{suffix}": str(manager.rpc),
        f"yarn.resourcemanager.scheduler.address{suffix}": str(manager.rpc),
        f"yarn.resourcemanager.webapp.address{suffix}": str(manager.web),
    }


def _numeric(address: Address) -> Address:
    with suppress(OSError):
        return Address(socket.gethostbyname(address.host), address.port)
    return address
