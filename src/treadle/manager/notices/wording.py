"""What a notice says. All that users, agents or scripts wrote goes through its channel's `Quote`."""

import html
import re
from collections.abc import Callable
from typing import Final

from treadle.cluster.effects import IdleNotice
from treadle.model.notices import Channel, Notice
from treadle.model.reports import JobReport
from treadle.model.text import printable
from treadle.model.units import format_duration
from treadle.model.usage_wording import usage_lines

Quote = Callable[[str], str]
MOST_QUOTED: Final = 400
_STARTS_A_LINK: Final = re.compile(r"(@|:(?=\S)|[.\u3002\uff0e\uff61](?=[^\W\d]))")


def for_chat(text: str) -> str:
    """As code, in which Mattermost finds neither mentions nor links.

    Slack needs `&`, `<` and `>` escaped, and links what looks like an address even in code. A space of no width
    breaks those up.
    """
    plain = html.escape(for_mail(text).replace("`", "'"), quote=False)
    return "`" + _STARTS_A_LINK.sub("\\1\u200b", plain) + "`"


def for_mail(text: str) -> str:
    return printable(text[:MOST_QUOTED])


QUOTES: Final[dict[Channel, Quote]] = {"webhook": for_chat, "mail": for_mail}


def of_start(job: JobReport, quote: Quote) -> str:
    return f"{_named(job, quote)} has started"


def of_end(job: JobReport, quote: Quote) -> str:
    how = "was cancelled" if job.state == "cancelled" else f"has {job.state}"
    if job.started_s is not None and job.finished_s is not None:
        how += f" after {format_duration(job.finished_s - job.started_s)}"
    return f"{_named(job, quote)} {how}" + (f"\n{quote(job.message)}" if job.message else "")


def of_idleness(job: JobReport, quote: Quote, idle: IdleNotice) -> str:
    text = f"{_named(job, quote)} has held an idle GPU on {quote(idle.node)} for {format_duration(round(idle.idle_s))}"
    if idle.stop_in_s is not None:
        text += f"\nIt will be stopped in {format_duration(idle.stop_in_s)} unless it uses its GPUs."
    return text


def details(job: JobReport) -> str:
    """For the rest of a mail."""
    lines = [("queue", for_mail(job.queue)), *usage_lines(job)]
    listed = "".join(f"{name}: {text}\n" for name, text in lines)
    return f"\n\n{listed}\nFor more, run: treadle status {job.id}"


def text_of(notice: Notice) -> str:
    if not notice.skipped:
        return notice.text
    lane = notice.lane
    subject = QUOTES[lane.channel](lane.subject)
    about, command = (f"node {subject}", "nodes") if lane.topic == "nodes" else (f"the jobs of {subject}", "jobs --all")
    return f"Notices about {about} came too fast. Skipped: {notice.skipped:,}\nFor more, run: treadle {command}"


def _named(job: JobReport, quote: Quote) -> str:
    return f"Job {job.id} ({quote(job.name)}) of {quote(job.user)}"
