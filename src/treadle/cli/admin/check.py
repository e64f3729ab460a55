"""`treadle check`: read a queue file or a `--config` file, and show what it means."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

from treadle.cli.admin.site_verdict import print_verdict, verdict_json
from treadle.cli.output.printing import json_option, print_fields, print_json, print_table
from treadle.client.console import note
from treadle.config.hadoop.client_site import client_sites
from treadle.config.hadoop.site_security import check_clients_can_connect
from treadle.config.hadoop.verdict import Finding, findings, findings_in_queues
from treadle.config.hadoop.yarn_site import SiteRefused, SiteReport
from treadle.config.queues.checks import settings_that_need_preemption
from treadle.config.queues.file import QueueFile, read_queue_file
from treadle.config.queues.toml_writer import as_toml
from treadle.config.settings.file import is_settings_file, key_of, missing_units, read_config
from treadle.config.settings.schema import HardwareSettings, Settings, check_dedicated
from treadle.model.errors import InputError, errors_in
from treadle.model.queue_wording import model_limit_texts, model_limits, terms_of, value_text
from treadle.model.queues import (
    EVERY_RESOURCE,
    ROOT,
    Bound,
    PlacementRule,
    QueueConfig,
    QueueSpec,
    owner_of_limits,
    parent_path,
)
from treadle.model.resources import MEMORY, MILLI, VCORES, Resources, describe_amount, in_user_units
from treadle.model.text import printable
from treadle.model.units import format_duration, format_memory, parse_memory_mib

ASSUMED_MEMORY = "100000M"
ASSUMED_VCORES = 100


@click.command()
@click.argument("file", type=click.Path(path_type=Path, readable=False))
@click.option("--memory", metavar="SIZE", help=f"The cluster's memory, for percentages.  [default: {ASSUMED_MEMORY}]")
@click.option(
    "--vcores",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help=f"The cluster's vcores, for percentages.  [default: {ASSUMED_VCORES}]",
)
@click.option("--toml", "to_toml", is_flag=True, help="Print the same queues as a queue file in TOML.")
@json_option
def check(file: Path, memory: str | None, vcores: int | None, to_toml: bool, as_json: bool) -> None:
    """Check a queue file, a --config file or a yarn-site.xml, and show what it means.

    Example: treadle check fair-scheduler.xml
    """
    cluster = Resources(parse_memory_mib(memory or ASSUMED_MEMORY), (vcores or ASSUMED_VCORES) * MILLI)
    if not cluster.memory:
        raise InputError("--memory must be more than 0")
    if to_toml:
        _print_as_toml(file, cluster, as_json)
        return
    if is_settings_file(file):
        _check_settings(file, cluster, as_json)
        return
    queue_file = read_queue_file(file, cluster)
    if as_json:
        print_json(_as_json(queue_file, cluster))
        return
    _print_queues(queue_file.config, cluster)
    assumed = " and ".join(option for option, given in [("--memory", memory), ("--vcores", vcores)] if not given)
    click.echo(f"\nPercentages are of a cluster of {cluster}" + (f" (assumed; see {assumed})." if assumed else "."))
    _print_warnings(queue_file.warnings)


def _print_as_toml(file: Path, cluster: Resources, as_json: bool) -> None:
    """Of a `--config` file, the queue file that it names."""
    if as_json:
        raise InputError("give --toml or --json, not both")
    settings = read_config(file)[0].manager if is_settings_file(file) else None
    if (path := settings.queues if settings else file) is None:
        raise InputError(f"{file} leads to no queue file")
    queue_file = read_queue_file(path, cluster, settings)
    click.echo(as_toml(queue_file.config), nl=False)
    _print_warnings(queue_file.warnings)


def _check_settings(file: Path, cluster: Resources, as_json: bool) -> None:
    site, settings = None, Settings()
    try:
        settings, site = read_config(file)
        config, queue_warnings = _check_parts(file, settings, cluster)
    except InputError as error:
        site, reasons = (error.report, error.reasons) if isinstance(error, SiteRefused) else (site, [str(error)])
        if site:
            _show_refusal([*(Finding("stops", reason) for reason in reasons), *findings(site, settings)], as_json)
            _print_warnings(site.warnings)  # The warnings may explain why this queue file was chosen.
        raise
    values = msgspec.to_builtins(settings, enc_hook=str)
    values["manager"]["webhook"] = settings.manager.webhook and "(hidden)"
    if re.search("@|password", settings.manager.store or ""):
        values["manager"]["store"] = "(hidden)"
    warnings = [*(site.warnings if site else ()), *missing_units(file), *queue_warnings]
    verdict = [*findings(site, settings), *findings_in_queues(site, config)] if site else []
    verdict += [Finding("differs", text) for text in queue_warnings]
    if as_json:
        keys = {"honoured": site.honoured, "copied": site.copied, "ignored": site.ignored} if site else {}
        print_json({**({"verdict": verdict_json(verdict)} if site else {}), **values, **keys, "warnings": warnings})
    else:
        if site:
            print_verdict(verdict)
        print_fields(_flattened(values, ""))
        if site:
            _print_keys(site)
        _print_warnings(warnings)
    if stop := next((finding for finding in verdict if finding.impact == "stops"), None):
        raise InputError(f"{file}: {stop.text}")


def _check_parts(file: Path, settings: Settings, cluster: Resources) -> tuple[QueueConfig, list[str]]:
    """What the daemons check as they start. Returns the queues, and their file's warnings."""
    _check_hardware(file, settings.agent.hardware)
    with errors_in(f"{file}: [agent]"):
        check_dedicated(settings.agent.dedicated, settings.agent.labels)
    queues = settings.manager.queues
    config, warnings = read_queue_file(queues, cluster) if queues else (QueueConfig.per_user(), [])
    client_sites(settings.manager.yarn.client_conf)
    check_clients_can_connect(settings.manager.yarn)
    return config, warnings + ([] if settings.manager.preemption else settings_that_need_preemption(config))


def _show_refusal(verdict: list[Finding], as_json: bool) -> None:
    if as_json:
        print_json({"verdict": verdict_json(verdict)})
    else:
        print_verdict(verdict)


def _print_keys(site: SiteReport) -> None:
    for headings, rows in (
        (["HONOURED", "AS"], list(site.honoured.items())),
        (["COPIED TO CLIENTS"], [(key,) for key in site.copied]),
        (["IGNORED", "BECAUSE"], list(site.ignored.items())),
    ):
        if rows:
            click.echo()
            print_table(headings, rows)


def _check_hardware(file: Path, hardware: HardwareSettings) -> None:
    """The agent's own checks on what is declared. Its code is slow to import, and a queue file needs none of it."""
    from treadle.agent.hardware.declared import parse_declared
    from treadle.agent.hardware.vendors import load_vendors

    with errors_in(f"{file}: [agent.hardware]"):
        parse_declared(hardware.fpgas or "", load_vendors())


def _flattened(table: dict[str, object], prefix: str) -> Iterator[tuple[str, object]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        elif isinstance(value, list | tuple | bool):
            yield prefix + name, msgspec.json.encode(value).decode()
        else:
            yield prefix + key_of(name, table), _with_unit(name, value)


def _with_unit(name: str, value: object) -> object:
    if name.endswith("_mib") and isinstance(value, int):
        return format_memory(value)
    return format_duration(value) if name.endswith("_s") and isinstance(value, int | float) else value


def _print_warnings(warnings: list[str]) -> None:
    for warning in warnings:
        note(f"warning: {warning}")


def _as_json(queue_file: QueueFile, cluster: Resources) -> dict[str, object]:
    queues = {}
    for path, _ in _tree(queue_file.config):
        spec = queue_file.config.settings(path)
        minimum, maximum = spec.limits(cluster)
        named = {name: in_user_units(name, amount) for name, amount in maximum.items()}
        named |= model_limits(spec.maximum.gpu_models if spec.maximum else {})
        queues[path] = {
            "leaf": not spec.is_parent,
            "weight": spec.weight,
            "policy": spec.policy,
            "min": minimum.to_size(),
            "max": {MEMORY: None, VCORES: None, **named} if named else None,
            "max_running_jobs": spec.max_running_jobs,
            **terms_of(spec),
        }
        if spec.max_per_user:
            per_user = spec.max_per_user.resolve(cluster)
            queues[path]["max_per_user"] = {name: in_user_units(name, amount) for name, amount in per_user.items()}
    return {"queues": queues, "options": queue_file.config.options, "warnings": queue_file.warnings}


def _tree(config: QueueConfig) -> Iterator[tuple[str, str]]:
    """Each queue's path, and its name as a branch of a drawn tree."""
    children = defaultdict(list)
    for path in sorted(config.queues):
        children[parent_path(path)].append(path)

    def below(parent: str, indent: str) -> Iterator[tuple[str, str]]:
        for path in children[parent]:
            branch, stem = ("`- ", "   ") if path == children[parent][-1] else ("|- ", "|  ")
            yield path, indent + branch + path.rpartition(".")[2]
            yield from below(path, indent + stem)

    yield ROOT, ROOT
    yield from below(ROOT, "")


def _print_queues(config: QueueConfig, cluster: Resources) -> None:
    rows = []
    for path, label in _tree(config):
        spec = config.settings(path)
        minimum, maximum = spec.limits(cluster)
        least = _describe({name: amount for name, amount in minimum.amounts().items() if amount}, spec.minimum)
        most = _describe(maximum, spec.maximum)
        also = "; ".join(_other_settings(config.queues[path], cluster))
        rows.append([label, f"{spec.weight:g}", spec.policy, least, most, spec.max_running_jobs, also])
    print_table(["QUEUE", "WEIGHT", "POLICY", "MIN", "MAX", "MAX JOBS", "ALSO"], rows)
    click.echo("\nPlacement: " + printable(", then ".join(map(_describe_rule, config.rules))))
    if options := msgspec.to_builtins(config.options):
        click.echo("Options: " + "; ".join(f"{name} {str(value).lower()}" for name, value in options.items()))
    if defaults := "; ".join(_other_settings(QueueSpec(**terms_of(config.defaults)), cluster)):
        click.echo(printable(f"Defaults: {defaults}"))
    named = ((owner_of_limits(name), config.user(name)) for name in config.users)
    for who, user in [("each user", config.default_user), *named]:
        limits = [f"{user.max_running_jobs} running jobs"] if user.max_running_jobs is not None else []
        limits += [_describe_bound(user.maximum, cluster)] if user.maximum else []
        if limits:
            click.echo(printable(f"{who[0].upper()}{who[1:]}: at most {'; '.join(limits)}"))


def _describe(amounts: dict[str, int], bound: Bound | None) -> str | None:
    """The cluster is known by its memory and vcores alone, so a part of anything else stays a percentage."""
    resolved = (MEMORY, VCORES, EVERY_RESOURCE)
    percents = {name: part for name, part in bound.percents.items() if name not in resolved} if bound else {}
    parts = [describe_amount(name, amount) for name, amount in amounts.items() if name not in percents]
    parts += [f"{part:g}% of {name}" for name, part in percents.items()]
    return ", ".join([*parts, *model_limit_texts(bound.gpu_models if bound else {})]) or None


def _describe_bound(bound: Bound, cluster: Resources) -> str:
    return str(_describe(bound.resolve(cluster), bound))


def _other_settings(own: QueueSpec, cluster: Resources) -> Iterator[str]:
    """What the queue itself sets, beyond the table's columns, under the names of the TOML form."""
    in_columns = ("is_parent", "weight", "policy", "minimum", "maximum", "max_running_jobs")
    unsaid = QueueSpec()
    for name in own.__struct_fields__:
        value = getattr(own, name)
        if name not in in_columns and value != getattr(unsaid, name):
            shown = _describe_bound(value, cluster) if isinstance(value, Bound) else _with_unit(name, value)
            shown = value_text(value, False) if isinstance(value, dict | tuple | str | QueueSpec) else shown
            yield f"{key_of(name, ())} {str(shown).lower() if isinstance(shown, bool) else shown}"


def _describe_rule(rule: PlacementRule) -> str:
    details: list[object] = [
        rule.queue,
        rule.nested and f"under {_describe_rule(rule.nested)}",
        not (rule.create or rule.create_under) and "existing only",
    ]
    details.append(rule.only_admins_create and "new ones for administrators only")
    details += [rule.create_under and f"new ones in {' or '.join(rule.create_under)}", rule.or_reject and "or reject"]
    details.append(rule.only_for and f"for {rule.only_for}")
    said = ", ".join(str(detail) for detail in details if detail)
    return f"{rule.name} ({said})" if said else rule.name
