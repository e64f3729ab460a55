"""Which queue a partition, an account and a QOS choose. Queues do the work of all three."""

from treadle.model.errors import Refused
from treadle.slurm.partitions import Partitions


def queue_for(partitions: Partitions, partition: str | None, account: str | None, qos: str | None) -> str | None:
    """An account is any queue on a leaf's path, and a QOS a leaf. `None` leaves the choice to the placement rules."""
    account = None if account == "root" else account
    for above, leaf in ((account, qos), (account, None), (None, qos)):
        ending = "".join(f".{name}" for name in (partition, leaf) if name)
        found = [path for path in partitions.leaves if path.endswith(ending) and (above or "root") in path.split(".")]
        if not (found and (above or leaf)):
            continue
        if len(found) > 1 and partitions.default not in found:
            choices = ", ".join(map(partitions.name_of, found[:10]))
            raise Refused(f"{above or leaf} could mean several queues; name one with --partition: {choices}")
        return partitions.default if len(found) > 1 else found[0]
    return partitions.queue_for(partition) if partition else None
