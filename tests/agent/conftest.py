import pytest

from tests.agent.rig import Rig


@pytest.fixture
def rig():
    rig = Rig()
    yield rig
    rig.close()


@pytest.fixture(params=[True, False], ids=["cgroups", "plain"])
def cgroups(request):
    """What must hold with and without them."""
    return request.param
