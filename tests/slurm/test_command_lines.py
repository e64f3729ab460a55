import pytest

from treadle.model.errors import InputError
from treadle.slurm.errors import UsageError
from treadle.slurm.getopt import Option, parse
from treadle.slurm.ids import JobId, parse_id, parse_ids

OPTIONS = [
    Option("job-name", "J", "NAME"),
    Option("hold", "H"),
    Option("mem", "", "SIZE"),
    Option("mem-per-cpu", "", "SIZE"),
    Option("kill-on-bad-exit", "K", "[0|1]"),
    Option("nodes", "N", "N", aliases=("nodecount",)),
]


@pytest.mark.parametrize(
    ("line", "options", "words"),
    [
        ("-J a -HJb", [("job-name", "a"), ("hold", None), ("job-name", "b")], []),
        ("--job=a=b --job-name -H --job-name=", [("job-name", "a=b"), ("job-name", "-H"), ("job-name", "")], []),
        ("--mem 1 --mem- 2 --node 3", [("mem", "1"), ("mem-per-cpu", "2"), ("nodes", "3")], []),
        ("-K0 -K 1", [("kill-on-bad-exit", "0"), ("kill-on-bad-exit", None)], ["1"]),
        ("a - -H -- -J", [("hold", None)], ["a", "-", "-J"]),
    ],
)
def test_options_are_read_as_getopt_long_reads_them(line, options, words):
    assert parse(line.split(), OPTIONS) == (options, words)


def test_what_follows_a_script_is_its_own():
    assert parse(["-H", "job.sh", "--", "-J"], OPTIONS, stop_at_word=True) == ([("hold", None)], ["job.sh", "--", "-J"])


@pytest.mark.parametrize(
    ("word", "said"),
    [("--me=1", "ambiguous"), ("--x", "'--x'"), ("-Hx", "'x'"), ("--hold=1", "doesn't allow"), ("-J", "requires")],
)
def test_a_bad_option_is_named(word, said):
    with pytest.raises(UsageError, match=said):
        parse([word], OPTIONS)


def test_ids():
    ids = parse_ids("7,7_03 7_[1-5,8%2],7_*,7.0,7_3.batch")
    assert ids[1:3] == [JobId("7", "3"), JobId("7", "1-5,8")]
    assert " ".join(map(str, ids)) == "7 7_3 7_[1-5,8] 7 7.0 7_3.batch"


@pytest.mark.parametrize("text", ["", "x", "0", "7_", "7_[", "7_[5-1]", "7.x", "-7", "\N{ARABIC-INDIC DIGIT SEVEN}"])
def test_what_is_no_id(text):
    with pytest.raises(InputError):
        parse_id(text)
