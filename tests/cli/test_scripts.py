"""A job's script is copied, and its standard streams can be files."""

import sys
from pathlib import Path

import pytest

from tests.support.live import eventually, lines, until_exists
from treadle.client.spec_builder import build_spec
from treadle.model.errors import InputError
from treadle.model.job_spec import MAX_SCRIPT_BYTES, JobSpec
from treadle.model.scripts import script_word
from treadle.protocol.api import JobChange, Rerun

TRAINER = """
import multiprocessing, sys
from pathlib import Path
import helper

def where():
    return f"original {Path(__file__).name} {helper.WORD}"

if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(where), sys.argv, Path(__file__).parent.name)
"""


def held(cluster, command, **options):
    return cluster.api.submit(build_spec(command, {"cwd": cluster.folder, "hold": True, **options}))


def output_once_released(cluster, job_id):
    cluster.api.change(job_id, JobChange(held=False))
    assert cluster.ended(job_id).exit_code in (0, None), cluster("logs", job_id).stdout
    return (cluster.folder / f"{job_id}.out").read_text()


@pytest.mark.parametrize(
    ("command", "word"),
    [
        ("./job.sh x", 0),
        ("bash job.sh x", 1),
        ("/bin/bash -eo pipefail job.sh", 3),
        ("/venv/bin/python3.12 -u train.py -c", 2),
        ("python -m train x.py", 0),
        ("sh -c job.sh", 0),
        ("bash -s job.sh", 0),
        ("python - x.py", 0),
        ("python -u", 0),
        ("cat job.sh", 0),
    ],
)
def test_the_script_is_the_program_or_an_interpreters_first_operand(command, word):
    assert script_word(command.split()) == word


def test_only_a_text_within_the_limit_is_copied(tmp_path):
    for name, content in {"ok": b"true", "packed": b"exit\n\0", "long": b"#" * (MAX_SCRIPT_BYTES + 1)}.items():
        (tmp_path / name).write_bytes(content)
    copies = [build_spec(["sh", name], {"cwd": tmp_path}).script for name in ("ok", "packed", "long", "absent", ".")]
    assert copies == [b"true", b"", b"", b"", b""]
    assert not build_spec(["sh", "ok"], {"cwd": tmp_path, "no_copy": True}).script


def test_an_edited_or_removed_script_runs_as_it_was_and_finds_what_lies_beside_it(cluster):
    (cluster.folder / "bin").mkdir()
    cluster.write("bin/helper.py", "WORD = 'beside'")
    cluster.write("bin/lib.sh", "word=beside")
    scripts = {
        "bin/a.sh": '#!/bin/sh\n. "$(dirname "$0")/lib.sh"\necho "$0 $word $# $1"',
        "bin/b.sh": '. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"\n[[ $0 == "$BASH_SOURCE" ]] && echo "$0 $word"',
        "bin/train.py": TRAINER,
        "bin/other": "#!/bin/cat\nread by cat\n",
        "bare.sh": '#!/usr/bin/env bash\necho "$0"',
    }
    for name, text in scripts.items():
        cluster.write(name, text).chmod(0o644 if name == "bare.sh" else 0o755)
    expected = {
        ("bin/a.sh", "x y"): "bin/a.sh beside 1 x y\n",
        ("bash", "-eu", "bin/b.sh"): "bin/b.sh beside\n",
        (sys.executable, "bin/train.py", "x"): "original train.py beside ['bin/train.py', 'x'] bin\n",
        ("bin/other",): scripts["bin/other"],
        ("bare.sh",): "./bare.sh\n",
    }
    untouched, edited = ([held(cluster, command, output="{job}.out") for command in expected] for _ in range(2))
    assert [output_once_released(cluster, job_id) for job_id in untouched] == list(expected.values())
    for name in scripts:
        cluster.write(name, "exit(3)")
    (cluster.folder / "bin/a.sh").unlink()
    assert [output_once_released(cluster, job_id) for job_id in edited] == list(expected.values())
    assert "'bin/a.sh' has changed or gone" in cluster("logs", edited[0]).stdout


def test_a_running_script_can_be_edited_and_a_rerun_takes_the_edit(cluster):
    cluster.write("job.sh", f"echo begun > log; {until_exists('go')}\necho original >> log\n")
    job_id = cluster("submit", "bash", "job.sh").stdout.strip()
    cluster.written("log")
    cluster.write("job.sh", f"echo begun > log; {until_exists('go')}\necho modified >> log\n")
    cluster.release("go")
    cluster.ended(job_id)
    assert lines(cluster.folder / "log") == ["begun", "original"]
    cluster.ended(cluster.api.rerun(job_id, Rerun()))
    assert lines(cluster.folder / "log") == ["begun", "modified"]


def test_a_script_that_may_not_be_executed_can_be_rerun(cluster):
    cluster.write("plain.sh", "#!/bin/sh -e\necho $0 $1 >> log")
    job = cluster.ended(cluster.api.submit(build_spec(["plain.sh", "x"], {"cwd": cluster.folder})))
    cluster.ended(cluster.api.rerun(job.id, Rerun()))
    assert (job.name, lines(cluster.folder / "log")) == ("plain.sh", ["./plain.sh x"] * 2)


def test_a_script_that_is_sent_is_run_by_its_first_line_from_a_private_file(cluster):
    script = b'#!/bin/sh -e\necho "$0"; stat -c %a "$0"; printf "[%s]" "$@"; false; echo unreached'
    spec = JobSpec(["job.sh", "", "$HOME"], script=script, cwd=str(cluster.folder), output="out")
    job_id = cluster.api.submit(spec)
    assert cluster.ended(job_id).exit_code == 1
    path, *rest = lines(cluster.folder / "out")
    assert rest == ["500", "[][$HOME]"]
    eventually(lambda: not Path(path).parent.exists())
    assert not cluster.api.spec(job_id).script
    for content, words in [
        (b"#!/bin/sh\r\n", "Windows line endings"),
        (b"\xef\xbb\xbf#!/bin/sh\n", "byte order mark"),
        (b"#" * (MAX_SCRIPT_BYTES + 1), "script"),
    ]:
        with pytest.raises(InputError, match=words):
            cluster.api.submit(JobSpec(["job.sh"], script=content))


def test_streams_go_to_files_and_come_from_one(cluster):
    for name in ("in-0", "out", "err", "both"):
        cluster.write(name, f"{name}\n")
    script = "cat; echo e >&2; echo o"
    files = ("--input-file", "in-{task}", "--output", "out", "--error", "err")
    cluster.ended(cluster.submit(script, *files))
    assert (lines(cluster.folder / "out"), lines(cluster.folder / "err")) == (["out", "in-0", "o"], ["err", "e"])
    cluster.ended(cluster.start(script, output="both", error="./both", truncate_output=True))
    assert lines(cluster.folder / "both") == ["e", "o"]
    assert cluster("run", "--error", "err", "--truncate-output", "sh", "-c", script).stdout == "o\n"
    assert lines(cluster.folder / "err") == ["e"]
    assert "cannot read the input from 'absent'" in cluster.ended(cluster.start("cat", input_file="absent")).message
    with pytest.raises(InputError, match="no other input"):
        cluster.start("cat", input_file="in-0", input=b"x")


def test_a_file_that_tasks_share_is_emptied_once_for_each_job(cluster):
    cluster.write("out", "stale\n")
    for word in ("first", "second"):
        cluster.ended(cluster.start(f"echo {word}", count=12, output="out", truncate_output=True))
        assert lines(cluster.folder / "out") == [word] * 12
