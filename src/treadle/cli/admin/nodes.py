"""`treadle nodes`, `label` and `tags`."""

from collections.abc import Iterator, Mapping

import click

from treadle.cli.options import PAIR, with_api
from treadle.cli.output.printing import json_option, print_json, print_table
from treadle.cli.output.tables import size_text, used_text
from treadle.client.api import Api
from treadle.client.console import note
from treadle.client.times import zoned_time
from treadle.model.node_wording import CardUse, card_uses, fpga_contents, kept_for, unheld
from treadle.model.nodes import RACK_LABEL, labelled_rack
from treadle.model.reports import NodeReport
from treadle.model.units import format_memory
from treadle.protocol.api import TagsQuery


@click.command()
@json_option
@with_api()
def nodes(api: Api, as_json: bool) -> None:
    """List the nodes. It shows their use, tags, cards and windows, and which limits they enforce.

    Example: treadle nodes
    """
    answer = api.nodes()
    if as_json:
        print_json(answer)
        return
    print_table(
        ["NODE", "STATE", "RACK", "CAPACITY", "ALLOCATED", "ENFORCED", "ONLY COUNTED", "LABELS", "TAGS"],
        (_row(name, node) for name, node in answer.nodes.items()),
    )
    if parts := [[name, *part] for name, node in answer.nodes.items() for part in _parts(node)]:
        click.echo()
        print_table(["NODE", "PART", "WHAT", "USE"], parts)


@click.command()
@click.argument("node")
@click.argument("labels", metavar="[KEY=VALUE]...", type=PAIR, nargs=-1)
@click.option("--remove", metavar="KEY", multiple=True, help="Take a label away.")
@with_api()
def label(api: Api, node: str, labels: tuple[tuple[str, str], ...], remove: tuple[str, ...]) -> None:
    """Change a node's labels while it runs.

    Example: treadle label gpu1 disk=ssd --remove old
    """
    changed = api.label(node, {**dict.fromkeys(remove), **dict(labels)})
    note(f"{node} has {_pairs(changed.labels) or 'no labels'}")
    if RACK_LABEL in dict(labels) and changed.rack != labelled_rack(changed.labels):
        note(f"its rack stays {changed.rack}, as its agent says, and that is what --same rack goes by")


@click.command()
@click.option("--namespace", default="all", show_default=True, help="Or self, not-self, app-id/ID, app-tag/TAG.")
@click.option("--job", metavar="ID", help="The job that self and not-self are about.")
@json_option
@with_api()
def tags(api: Api, namespace: str, job: str | None, as_json: bool) -> None:
    """Count the containers that carry each tag, by node and by rack.

    Example: treadle tags --namespace app-tag/hbase
    """
    answer = api.tags(TagsQuery(namespace, job))
    if as_json:
        print_json(answer)
        return
    scopes = {"node": answer.nodes, "rack": answer.racks}
    rows = (
        [scope, place, *count]
        for scope, places in scopes.items()
        for place, found in places.items()
        for count in found.items()
    )
    print_table(["SCOPE", "PLACE", "TAG", "CONTAINERS"], rows)


def _row(name: str, node: NodeReport) -> list[object]:
    remarks = "; ".join(filter(None, [node.out_of_service, *(f"in window {w.id}" for w in node.windows if w.active)]))
    state = f"{node.state} ({remarks})" if remarks else node.state
    sizes = [size_text(node.capacity), used_text(node.allocated)]
    limits = [",".join(node.enforced) or None, ",".join(node.counted) or None]
    labels = {key: f"{value} (dedicated)" if key in node.dedicated else value for key, value in node.labels.items()}
    return [name, state, node.rack, *sizes, *limits, _pairs(labels), _pairs(node.tags)]


def _pairs(values: Mapping[str, object]) -> str | None:
    return ",".join(f"{key}={value}" for key, value in values.items()) or None


def _parts(node: NodeReport) -> Iterator[list[object]]:
    hardware, uses = node.hardware, card_uses(node)
    for numa in hardware.numa if len(hardware.numa) > 1 else ():
        size = f"{format_memory(numa.memory_mib)}, {len(numa.cpus)} CPUs"
        yield [f"numa {numa.id}", size, used_text(node.numa_allocated.get(numa.id, {})) or unheld(node)]
    for gpu in hardware.gpus:
        yield [gpu.uuid, gpu.model, _use(uses[gpu.uuid])]
    for card in hardware.fpgas:
        yield [card.alias, f"{card.type} FPGA, {fpga_contents(card)}", _use(uses[card.key])]
    for window in node.windows:
        what = f"for {kept_for(window.users)}" + f": {window.reason}" * bool(window.reason)
        yield [f"window {window.id}", what, f"{zoned_time(window.start_s)} to {zoned_time(window.end_s)}"]
    for warning in hardware.warnings:
        yield ["warning", None, warning]


def _use(use: CardUse) -> str:
    return ", ".join([*(f"job {job_id}" for job_id in use.jobs), *use.remarks])
