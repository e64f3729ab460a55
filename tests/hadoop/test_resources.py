import pytest

from treadle.hadoop.resources import parse_bound
from treadle.model.errors import InputError
from treadle.model.queues import Bound

GIB_AND_TWO = Bound({"memory_mib": 1024, "vcores": 2000})


@pytest.mark.parametrize(
    ("text", "bound"),
    [
        ("1024 mb, 2 vcores", GIB_AND_TWO),
        ("2VCORES 1024MB", GIB_AND_TWO),
        ("1024mb2vcores", GIB_AND_TWO),
        ("\n 1\xa0GiB;\n 2 cores,\n", GIB_AND_TWO),
        ("1024 mb\N{FULLWIDTH COMMA}2 vcores", GIB_AND_TWO),
        ("1 gb memory and 2 cpus", GIB_AND_TWO),
        ("vcores=2,memory-mb=1024", GIB_AND_TWO),
        ("memory = 1Gi, vcores = 2", GIB_AND_TWO),
        ("memory-mb=1024 gpus=1", Bound({"memory_mib": 1024, "gpus": 1000})),
        ("yarn.io/gpu=0.25, yarn.io/fpga=2, Tape=3", Bound({"gpus": 250, "fpgas": 2, "Tape": 3})),
        ("2 gpus", Bound({"gpus": 2000})),
        (".5%", Bound({}, {"*": 0.5})),
        ("25% CPU, 50 % Memory", Bound({}, {"vcores": 25, "memory_mib": 50})),
        ("50%, gpus=0", Bound({"gpus": 0}, {"*": 50})),
        ("memory-mb=50%", Bound({}, {"memory_mib": 50})),
    ],
)
def test_plain_spellings_give_no_warning(text, bound):
    assert parse_bound(text, pytest.fail) == bound


@pytest.mark.parametrize(
    ("text", "bound", "advice"),
    [
        ("50% memory", Bound({}, {"*": 50}), "'memory=50%'"),
        ("1024 mb, 2.9 vcores", GIB_AND_TWO, "'vcores=2.9'"),
        ("1024 mb, 2 vcores, 3 disks", GIB_AND_TWO, "'disks=3'"),
        ("vcoers=2", Bound({"vcoers": 2}), "did you mean 'vcores'"),
    ],
)
def test_a_surprising_reading_is_kept_with_advice(text, bound, advice):
    warnings = []
    assert parse_bound(text, warnings.append) == bound
    assert [advice in warning for warning in warnings] == [True]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("10,000 mb", "comma inside a number"),
        ("1,5 gb", "comma inside a number"),
        ("10 000 mb", "cannot read"),
        ("1e3 mb, 2 vcores", "cannot read"),
        ("1024", "cannot read"),
        ("-1024 mb", "negative"),
        ("vcores=-1", "negative"),
        ("vcores=nan", "cannot read"),
        ("1 gb, 4 vcorse", "did you mean 'vcore"),
        ("1 gb, 2 gb", "given twice"),
        ("gpu=1, yarn.io/gpu=50%", "given twice"),
        ("fpgas=0.5", "steps of 1"),
        ("vcores=0.0001", "steps of 0.001"),
        ("vcores=4G", "takes a number"),
        ("vcores=99999999999999999", "at most"),
        ("1 gb " * 1000, "at most 4096 characters"),
    ],
    ids=lambda text: text[:30],
)
def test_what_yarn_would_misread_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_bound(text, print)
