import pytest

import treadle


@pytest.fixture(scope="module")
def cluster():
    with treadle.LocalCluster(vcores=4, memory="4G") as cluster:
        yield cluster
