"""The commands and snippets in the manual, run as they are written."""

import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

from tests.support.manual import blocks
from tests.support.needs import PROJECT, TREADLE
from tests.support.queue_files import read
from treadle.cli.main import treadle
from treadle.model.principal import Principal
from treadle.scheduling.queues.routing import route
from treadle.scheduling.queues.tree import QueueTree

# Installing and the make targets have tests of their own.
TESTED_ELSEWHERE = ("pip ", "make ")


def follow(site, page):
    """As one shell session, which stops at the first command that fails. It waits for a daemon's `ready`."""
    script = ["set -e", "trap 'kill $(jobs -p) 2>/dev/null; wait' EXIT"]
    for language, text in blocks(page, "sh", "python"):
        for line in (
            ["python - <<'PYTHON'", *text.splitlines(), "PYTHON"] if language == "python" else text.splitlines()
        ):
            if line.endswith("&"):
                script += [
                    f": >said; {line[:-1]} >>said &",
                    "until grep -q ^ready said; do kill -0 $!; sleep 0.1; done",
                ]
            elif exits := re.search(r"#.* exits (\d+)", line):
                script += [f"code=0; {{ {line}", f"}} || code=$?; test $code = {exits[1]}"]
            elif not line.startswith(TESTED_ELSEWHERE):
                script.append(line)
    site.name_no_cluster()
    env = site.env | {"PATH": f"{Path(TREADLE).parent}:{site.env['PATH']}"}
    done = subprocess.run(
        ["bash", "-c", "\n".join(script)],
        cwd=site.folder,
        env=env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_readme(site):
    said = follow(site, "README.md")
    assert said.startswith("hi\n")
    assert "task 100\n" in said
    assert "root.etl" in said


@pytest.mark.slow
def test_the_tutorial(site):
    said = follow(site, "docs/tutorial.md")
    assert (site.folder / "first file.txt.gz").exists()
    assert "trained 0.1 1\n" in said
    assert "squares [0, 1, 4, 9]" in said
    assert re.findall(r"root\.(vision|speech) .*%.* 2 gpus .* 2 gpus", said) == ["speech", "vision"]
    assert re.search(r"waits +queue_max: .*a100", said, re.I)
    assert said.count("any card: small") == 3
    assert "done in time\n" in said
    assert re.search(r"waits +window: ", said)


@pytest.mark.parametrize(("page", "language"), [("tutorial", "sh"), ("queue-file", "toml")])
def test_a_student_cannot_leave_the_queue_with_the_quota(page, language):
    text = next(text for _, text in blocks(f"docs/{page}.md", language) if "[queues.students]" in text)
    config, warnings = read(text.rpartition("<<END\n")[2].partition("END\n")[0].replace("$(id -un)", "me"))
    tree, student = QueueTree(config), Principal("sam", ("sam", "students"))
    assert (route(tree, student, None), warnings) == ("root.students", [])
    assert [path for path in [*config.queues, "root.sam"] if config.may_submit(student, path)] == ["root.students"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "snippet",
    [text for page in ("python", "hardware") for _, text in blocks(f"docs/{page}.md", "python") if "assert" in text],
    ids=lambda _: "",
)
def test_a_snippet(snippet, tmp_path):
    subprocess.run([sys.executable, "-c", snippet], cwd=tmp_path, check=True)


def test_every_commands_help_has_an_example():
    def all_below(group):
        for name in group.list_commands(None):
            command = group.get_command(click.Context(group), name)
            yield command
            yield from all_below(command) if isinstance(command, click.Group) else ()

    assert [command.name for command in (treadle, *all_below(treadle)) if "Example" not in command.help] == []


def test_bash_completes_commands_and_options():
    typed = "COMP_WORDS=(treadle submit --ea); COMP_CWORD=2"
    script = f'eval "$({TREADLE} completion bash)"; {typed}; _treadle_completion {TREADLE}; echo $COMPREPLY'
    assert subprocess.check_output(["bash", "-c", script], text=True) == "--each\n"


def test_links_between_pages_lead_somewhere():
    for page in [PROJECT / "README.md", *PROJECT.glob("docs/*.md")]:
        prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
            linked = page.parent / target if target else page
            assert linked.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], (
                    page.name,
                    anchor,
                )
