from contextlib import closing

import pytest

from tests.agent.rig import Rig
from tests.agent.yarn_rig import YarnRig


@pytest.fixture
def rig():
    rig = Rig()
    yield rig
    rig.close()


@pytest.fixture(params=[True, False], ids=["cgroups", "plain"])
def cgroups(request):
    """What must hold with and without them."""
    return request.param


@pytest.fixture
def yarn_rig():
    with closing(YarnRig()) as rig:
        yield rig
