"""Images from a real registry on loopback."""

import json
import os
import signal
from contextlib import closing

import pytest

from tests.agent.rig import NOBODY, eventually, needs_root
from tests.support.images import LOGIN, Registry, TinyImage
from treadle.model.containers import Cause
from treadle.protocol.agent import FetchingImages

pytestmark = [needs_root, pytest.mark.slow]


def test_an_image_is_fetched_once_for_each_user_who_alone_can_read_it(node, registry):
    image = TinyImage(f"shared on {node.engine}")
    name = registry.push(image, f"lab/{node.engine}:v1")

    together = [node.launch("cat /version", image=name) for _ in range(3)]
    assert all(node.outcome(launch).is_success for launch in together), node.log(together[0], "stderr")
    assert node.output("cat /version", image=f"{name[:-3]}@{image.digest}") == f"shared on {node.engine}"
    assert registry.downloads(image) == 1

    cache = next(node.root.glob("*-images"))
    [first] = [path.parent.parent for path in cache.glob("*/root/version") if path.read_text().startswith("shared")]
    said = node.output(f"ls {first} 2>&1; touch {cache}/mine 2>&1; true", image=name, user="daemon")
    assert said.count("Permission denied") == 2 and registry.downloads(image) == 2


def test_a_password_is_the_users_own(node, tmp_path):
    home = node.root / "home"
    (home / ".docker").mkdir(parents=True)
    with closing(Registry(tmp_path / "closed", with_password=True)) as registry:
        name, env = registry.push(TinyImage("private"), "private:v1"), {"HOME": str(home)}
        logins = home / ".docker/config.json"
        logins.write_text(json.dumps({"auths": {registry.host: {"auth": "YTpi"}}}))
        assert node.failure(image=name, env=env).endswith("has no such image, or refuses your login")

        logins.write_text(json.dumps({"auths": {registry.host: {"auth": LOGIN}}}))
        os.chown(logins, NOBODY, NOBODY)
        logins.chmod(0o600)
        assert node.output("cat /version", image=name, env=env) == "private"
        assert "wants a login" in node.failure(image=name, env=env, user="daemon")
    assert not list(node.root.glob("*-images/*/work"))


def test_a_name_that_the_registry_lacks_is_told(node, registry):
    outcome = node.run("true", image=f"{registry.host}/nothing:here")
    assert outcome.no_such_image
    assert outcome.message == f"cannot get the image {registry.host}/nothing:here: {registry.host} has no such image"


def test_a_cancel_in_the_middle_of_a_fetch_leaves_nothing(node, tmp_path):
    image, before = TinyImage("stuck"), set(node.root.glob("*-images/image-*"))
    with closing(Registry(tmp_path / "stuck")) as registry:
        name = registry.push(image, "stuck:v1")
        [layer] = [path for path in (tmp_path / "stuck").glob("**/data") if path.read_bytes() == image.blobs[1]]
        layer.unlink()
        os.mkfifo(layer)  # The registry then hangs as it opens it.
        launch = node.launch("true", image=name)
        eventually(lambda: FetchingImages([launch.container]) in node.received and node.engine_processes())
        registry.process.send_signal(signal.SIGSTOP)
        node.stop(launch)

        assert node.outcome(launch).cause is Cause.CANCELLED
    assert not node.engine_processes()
    assert [message for message in node.received if isinstance(message, FetchingImages)][-1] == FetchingImages([])
    eventually(lambda: set(node.root.glob("*-images/image-*")) == before)
