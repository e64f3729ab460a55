"""`treadle ui`."""

import os
import webbrowser

import click

from treadle.cli.options import with_api
from treadle.cli.output.printing import json_option, print_json
from treadle.client.api import Api
from treadle.client.console import note
from treadle.model.units import format_duration

# Without one of these, Python would start a text browser in this terminal, which would use the link up.
SIGNS_OF_A_BROWSER = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")


@click.command()
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@json_option
@with_api(create=True)
def ui(api: Api, no_browser: bool, as_json: bool) -> None:
    """Open the cluster's web pages in a browser, signed in as you.

    Example: treadle ui
    """
    link = api.page_link()
    if as_json:
        print_json(link)
        return
    click.echo(link.url)
    note(f"this link signs one browser in, within {format_duration(link.expires_s)}")
    if link.url.startswith("https:"):
        note("unless the manager has your site's certificate, the browser must trust authority.pem from its directory")
    if not no_browser and not (any(map(os.environ.get, SIGNS_OF_A_BROWSER)) and webbrowser.open(link.url)):
        note("no browser was found here; open the link yourself, through `ssh -L` if yours is on another machine")
