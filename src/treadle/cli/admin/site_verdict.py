"""The verdict with which `treadle check` begins, for a site's Hadoop files."""

import textwrap
from typing import Final

import click

from treadle.config.hadoop.verdict import Finding, Impact
from treadle.model.text import printable

_KEYS_SHOWN: Final = 4
_HEADINGS: Final[dict[Impact, str]] = {
    "stops": "What stops the move",
    "fails_jobs": "What will fail some jobs",
    "differs": "What will behave differently",
}


def verdict_json(findings: list[Finding]) -> dict[str, object]:
    return {
        impact: [{"text": each.text, "keys": each.keys} for each in findings if each.impact == impact]
        for impact in _HEADINGS
    }


def print_verdict(findings: list[Finding]) -> None:
    impacts = {finding.impact for finding in findings}
    able = (
        "cannot move yet" if "stops" in impacts else "can move" + ", but some jobs cannot" * ("fails_jobs" in impacts)
    )
    click.echo(f"Verdict: this site {able}.")
    for impact, heading in _HEADINGS.items():
        if impact in impacts:
            click.echo(f"\n{heading}:")
        for _, text, keys in (finding for finding in findings if finding.impact == impact):
            click.echo("- " + textwrap.indent("\n".join(map(printable, text.splitlines())), "  ").lstrip())
            if keys:
                more = f", and {len(keys) - _KEYS_SHOWN} more" * (len(keys) > _KEYS_SHOWN)
                click.echo(printable(f"  ({', '.join(keys[:_KEYS_SHOWN])}{more})"))
    click.echo()
