"""What people type and save, damaged at random. A reader may refuse it, but only with an error of Treadle's own.

For a longer search: `FUZZ_EXAMPLES=20000 FUZZ_SEED=2 pytest tests/test_fuzzed_text.py --timeout 0`.
"""

import os
import random
import re
from contextlib import suppress
from datetime import datetime
from functools import partial
from io import BytesIO
from pathlib import Path
from unittest.mock import patch
from urllib.error import HTTPError
from urllib.response import addinfourl

import pytest

from tests.support.queue_files import capacity_xml, read
from treadle.agent.images.logins import find_login
from treadle.agent.images.registry import digest_of
from treadle.client.times import parse_start
from treadle.config.settings.file import read_config
from treadle.model.dependencies import parse_dependencies
from treadle.model.errors import TreadleError
from treadle.model.hostlists import expand, fold
from treadle.model.images import Reference, parse_image, parse_mount
from treadle.model.placeholders import fill, literal
from treadle.model.signals import parse_warning
from treadle.slurm import values
from treadle.slurm.columns import Field, Fields
from treadle.slurm.ids import parse_id, parse_ids
from treadle.slurm.submit import features, patterns
from treadle.slurm.submit.options import Request
from treadle.slurm.submit.scripts import read_script
from treadle.slurm.submit.shapes import shapes
from treadle.slurm.times import past_moment

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", "300"))
SEED = os.environ.get("FUZZ_SEED", "1")
PIECES = [
    *" \t\n\r\0\x1b\"'\\#%$&*+,-./:=?@[]{}()|_",
    *("", "0", "-1", "00", "1.5", "1e999", "nan", "9" * 9, "9" * 19, "9" * 5000, "x" * 300, "null", "true"),
    *("\N{SUPERSCRIPT TWO}", "\N{ARABIC-INDIC DIGIT THREE}", "\N{NO-BREAK SPACE}", "\N{ZERO WIDTH NO-BREAK SPACE}"),
    *("\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}", "\N{KELVIN SIGN}", "\N{LINE SEPARATOR}"),
]
CHALLENGE = 'Bearer realm="https://registry.test/token",service="s"'
FIELDS = Fields(Field("JOBID", str, "i JobID"), Field("NAME", str, "j Name"))


def host_list(text):
    names = expand(text)
    assert expand(fold(names)) == names


def file_pattern(text):
    assert fill(literal(text), {"task": "1", "": "x"}) == text
    fill(text, {"task": "1"})
    fill(patterns.translate(text, patterns.OF_A_STEP, True), {"task": "1"})


def image(text):
    parsed = parse_image(text)
    assert str(parse_image(str(parsed))) == str(parsed)


def ids(text):
    assert all(parse_id(str(each)) == each for each in parse_ids(text))


def saved(name, text):
    Path(name).write_text(text)
    return Path(name)


def batch_script(text):
    script, request = read_script(saved("job.sh", f"#!/bin/sh\n{text}").name), Request("sbatch")
    list(script.warnings())
    shapes(request.take([], [given for each in script.directives() for given in request.directive(*each)], {}))


def command_line(text):
    request = Request("srun")
    typed = [word for word in text.replace("\0", "").split(" ") if not re.match("--[huv]|-[^-]*V", word)]  # No help.
    shapes(request.take(request.command_line("", typed)[0], env={}))


def logins(text):
    return find_login(Reference("ghcr.io", "a/b"), {"HOME": ".", "REGISTRY_AUTH_FILE": saved("auth.json", text).name})


def registry_answers(text):
    """A challenge, a token and a manifest, each on a line. Nothing is sent: the challenge may name any host."""
    challenge, token, manifest = [*text.split("\n"), "", ""][:3]

    def answer(opener, request, timeout):
        is_manifest = "/manifests/" in request.full_url
        if is_manifest and not request.has_header("Authorization"):
            raise HTTPError(request.full_url, 401, "", {"WWW-Authenticate": challenge}, None)
        return addinfourl(BytesIO((manifest if is_manifest else token).encode()), {}, request.full_url)

    with patch("urllib.request.OpenerDirector.open", answer), patch("ssl.create_default_context"):
        digest_of(Reference("registry.test", "a"), None, insecure=False)


def capacities(text):
    lines = "root.queues=a,b", "root.b.capacity=40", "root.a.capacity=60", *text.split("\n")
    read(capacity_xml(*(line for line in lines if "=" in line)))


READERS = {
    "host list": (host_list, "n[1-3,5],gpu[08-10]-ib login", "r[1-2]n[099-101]"),
    "file pattern": (file_pattern, "out/{task:03}-${x}{lbrace}{}", "%x-%4j_%a.%%%N", r"a\%j"),
    "image": (image, "docker://ghcr.io:443/a_b/c-d:1.0", f"nvcr.io#a/b@sha256:{'0' * 64}", "/images/a.sif"),
    "mount": (parse_mount, "/data/./a:/mnt/b:ro"),
    "logins": (logins, '{"auths": {"https://ghcr.io/v2/": {"auth": "YTpi"}}, "other": [{"a": [1]}]}'),
    "registry": (registry_answers, f'{CHALLENGE}\n{{"token": "t"}}\n{{"layers": [{{"size": 1}}]}}'),
    "dependency": (parse_dependencies, "success:7/3 or start:8+1h30m", "each-task:7,8"),
    "warning": (parse_warning, "all:SIGUSR1@1:30:00", "10@90s"),
    "start": (parse_start, "2030-03-01 09:00:30 +01:00", "+1.5h"),
    "ids": (ids, "7_[1-5:2,9%2].batch,08_3.0 9_*"),
    "moment": (values.moment_s, "2030-01-20T12:34:56", "now+2hours", "01/20/30 4:00 pm", "0120 teatime"),
    "past moment": (past_moment, "now-2days", "2020-01-20", "01.20 16:00"),
    "percent format": (FIELDS.percent_format, "a%.18i %%%9j|"),
    "long format": (FIELDS.long_format, "JobID:.18,Name:|"),
    "table format": (FIELDS.table_format, "job%-20,Name"),
    "sort": (partial(FIELDS.sort, [1, 2]), "i,-j"),
    "constraint": (partial(features.wanted, labels_of={"n": {"a": "true", "k": "b"}}), "(a|c)&k=b", "[b|c]"),
    "directives": (
        batch_script,
        "#SBATCH -N 2-4 --gres=gpu:a100:2,fpga:1 -J 'a b' # why\n  # SBATCH -t 1\nls\n#SBATCH -H",
        "#SBATCH --time=1-2:03:04 --mem=4GB --signal=B:USR1@60 -w n[1-2] --mail-type=END,FAIL",
    ),
    "command line": (
        command_line,
        "-lK1 -n8 -G a100:4 --ntasks-per-gpu=2 --cpus-per-gpu 2 --mem-per-gpu=1G -m cyclic:block --nice=5",
        "-N2 --gpus-per-task=1 --ntasks-per-node=2 --gpu-bind=per_task:1 --propagate=core,stack -x n[1-3] -I5",
    ),
    "capacities": (
        capacities,
        "root.a.queues=c\nroot.a.c.capacity=2w\nroot.a.maximum-capacity=[memory=10Gi, vcores=12]",
        "root.a.user-limit-factor=1.5\nroot.a.minimum-user-limit-percent=25\nroot.a.maximum-application-lifetime=60",
        "maximum-applications=100\nroot.a.maximum-allocation-mb=1024\nroot.a.acl_submit_applications=ann staff",
        "queue-mappings=u:ann:a, g:staff:b, u:%user:%primary_group",
        "root.b.state=${yarn.scheduler.capacity.s}\ns=STOPPED",
        "root.accessible-node-labels.gpu.capacity=100\nroot.a.accessible-node-labels.gpu.capacity=100\n"
        "root.a.accessible-node-labels=gpu\nroot.a.default-node-label-expression=gpu",
        "root.a.auto-queue-creation-v2.enabled=true\nroot.a.auto-queue-creation-v2.template.capacity=2w",
        'mapping-rule-format=json\nmapping-rule-json={"rules": [{"type": "user", "matches": "*", "policy": "user"}]}',
    ),
    "queue file": (
        read,
        "[queues.a]\nmax_grace = '5m'\nmax_jobs = 10\nmax_jobs_per_user = 2\nmax_priority = 5\nshare_among = 'users'",
        "[queues.a]\nmax_per_user = { gpus = 2, memory = '50%' }\nprotected_for = '1h'\nlabels = { disk = 'ssd' }",
    ),
    "settings": (
        lambda text: read_config(saved("settings.toml", text)),
        "[manager]\nmax_reservations = 5\nshort_task = '1m'\nkeep_per_gpu = { vcores = 2, memory = '4G' }",
        "[manager]\nwebhook = 'https://[::1]:8/a'\n[manager.mail]\nsender = 'a@b.test'\ndomain = 'b.test'\nport = 25",
        "[agent]\nprolog = 'a'\nhook_timeout = '1m'\nscratch = '~/s'\n[[agent.hardware.gpus]]\nmodel = 'a'\ncount = 2",
        "[agent.images]\ncache = '9G'\nengines = ['podman']\ninsecure_registries = ['a.test:1']\nenv = { A = 'b' }",
    ),
}


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def words_of(text):
    return re.findall(r"[0-9]+|[^\W\d_]+|.", text, re.DOTALL)


def damaged(text, chance):
    words = words_of(text)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(words))
        new = chance.choice(PIECES if chance.random() < 0.7 else words)
        words[at] = chance.choice((new, new + words[at], words[at] + new))
    return "".join(words)


@pytest.mark.parametrize("name", READERS)
def test_damaged_text_is_read_or_refused(name):
    (reader, *samples), chance = READERS[name], random.Random(SEED)
    for sample in samples:
        reader(sample)
    for _ in range(EXAMPLES):
        text = damaged(chance.choice(samples), chance)
        try:
            with suppress(TreadleError):
                reader(text)
        except Exception as error:
            error.add_note(f"reading {text!a}")
            raise


@pytest.mark.parametrize(
    ("name", "start", "run", "end", "problem"),
    [
        ("host list", "n", "[1]", "", "at most 255 characters"),
        ("host list", "", "n", "[1-100000]", "at most 255 characters"),
        ("host list", "", "n,", "", "at most 100,000 hosts"),
        ("ids", "", "[", "", "Invalid job id"),
        ("logins", '{"other": ', "[", "", "cannot read the logins"),
        ("logins", "{}", "  ", " " * 50_000, "over 1 MiB"),
        ("registry", f"{CHALLENGE}\n", "[", "", "does not answer as a registry does"),
        ("registry", "Bearer ", "x", "", "without TLS"),
        ("directives", "#SBATCH --comment=", "xx", "", "line 2: a directive may have"),
        ("capacities", "queue-mappings=u:", " ", ":", "is not u:USER:QUEUE"),
        ("capacities", "root.a.maximum-capacity=[memory=1", " ", ":]", "not a list of amounts"),
    ],
    ids=lambda text: text[:12],
)
def test_a_very_long_text_is_refused_in_time(name, start, run, end, problem):
    """A reader whose cost grew with the square of the length would meet the suite's time limit."""
    with pytest.raises(TreadleError, match=problem):
        READERS[name][0](start + run * (1_000_000 // max(2, len(run))) + end)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("image", "localhost:70000/a"),
        ("image", "localhost:0/a"),
        *(("moment", text) for text in ("1/2/30/4", "01203", "1/2/203")),
    ],
)
def test_what_could_pass_for_something_else_is_refused(name, text):
    with pytest.raises(TreadleError):
        READERS[name][0](text)


def test_a_dash_may_stand_between_a_day_and_its_time_as_in_sacct():
    assert past_moment("01/20/20-12:30") == datetime(2020, 1, 20, 12, 30).timestamp()


def test_logins_may_begin_with_a_byte_order_mark():
    assert logins("\N{ZERO WIDTH NO-BREAK SPACE}" + READERS["logins"][1]) == "YTpi"
