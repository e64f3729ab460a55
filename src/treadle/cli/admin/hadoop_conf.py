"""`treadle hadoop-conf`."""

import os
from pathlib import Path

import click

from treadle.cli.options import DURATION, FILE, with_api
from treadle.client.api import Api
from treadle.client.console import note
from treadle.model.errors import InputError, os_errors_as
from treadle.protocol.api import TokenRequest


@click.command("hadoop-conf")
@click.argument("folder", type=FILE)
@click.option("--user", help="For another user; that takes an administrator, or a service that may act for them.")
@click.option(
    "--expires", "expires_s", type=DURATION, default="30d", show_default=True, help="How long its token lasts."
)
@click.option("--kerberos", is_flag=True, help="With no token: a folder for everyone, who then signs in with kinit.")
@with_api()
def hadoop_conf(api: Api, folder: Path, user: str | None, expires_s: float, kerberos: bool) -> None:
    """Sign YARN's clients in: write a folder to use as HADOOP_CONF_DIR, with a `yarn` command in it.

    Example: treadle hadoop-conf ~/hadoop-conf
    """
    has_token = (folder / "private/token").exists()
    if (folder / "yarn-site.xml").exists() and not has_token:
        if not (folder / "spark-gpus.sh").exists():
            raise InputError(f"{folder} holds a configuration that Treadle did not write; name a new folder")
        if not kerberos:
            raise InputError(f"{folder} is for everyone, and a token would close it; add --kerberos, or name another")
    if kerberos and (user or has_token):
        raise InputError("--kerberos writes a folder for everyone: name one that holds no token, and no --user")
    with os_errors_as(f"cannot write {folder}"):
        (api.shared_hadoop_conf() if kerberos else api.hadoop_conf(TokenRequest(user, expires_s=expires_s))).write(
            folder
        )
    spark = os.environ.get("SPARK_CONF_DIR")
    if spark and any(os.access(f"{spark}/{name}", os.R_OK) for name in ("core-site.xml", "yarn-site.xml")):
        note(
            f"warning: Spark takes its user and cluster from the site files in SPARK_CONF_DIR, {spark}, whatever "
            f"HADOOP_CONF_DIR says; set SPARK_CONF_DIR={folder.absolute() / 'spark'}"
        )
    note(f"now set HADOOP_CONF_DIR={folder.absolute()}, and for its `yarn` command put that folder on PATH")
