import pytest

from treadle.client.spec_builder import build_spec
from treadle.manager.yarn.docker import docker_request
from treadle.model.errors import InputError
from treadle.model.images import Mount, parse_image, parse_mount

DIGEST = "sha256:" + "a" * 64
DOCKER = {"YARN_CONTAINER_RUNTIME_TYPE": "docker", "YARN_CONTAINER_RUNTIME_DOCKER_IMAGE": "lab.example/x"}


@pytest.mark.parametrize(
    ("text", "in_full"),
    [
        ("python", "docker.io/library/python:latest"),
        ("docker:dind", "docker.io/library/docker:dind"),
        ("docker://index.docker.io/lab/x:1.2", "docker.io/lab/x:1.2"),
        ("Lab.example#team/x:v1", "lab.example/team/x:v1"),
        ("localhost/x", "localhost/x:latest"),
        (f"lab:5000/x:v1@{DIGEST}", f"lab:5000/x@{DIGEST}"),
        ("/data/a b:c.sif", "/data/a b:c.sif"),
    ],
)
def test_a_reference_is_written_out_in_full(text, in_full):
    assert str(parse_image(text)) == in_full == str(parse_image(in_full))


@pytest.mark.parametrize(
    "text",
    [
        *(
            "",
            "--privileged",
            "-v/:/x",
            "a b",
            "x\n",
            "Python",
            "x:",
            "x@sha256:12",
            "a.example/../x",
            "ada@a.example#x",
        ),
        *(
            "oci-archive:x.tar",
            "docker-daemon:x",
            "dir:/x",
            "library://x",
            "docker://docker://x",
            "https://a.example/x",
        ),
        *("x.sif", "./x", "a" * 300, "lab#x"),
    ],
)
def test_no_option_transport_or_relative_path_is_an_image(text):
    with pytest.raises(InputError):
        parse_image(text)


def test_a_mount_has_absolute_paths_and_one_mode():
    assert parse_mount("/a") == Mount("/a", "/a")
    assert parse_mount("/a,b:ro") == Mount("/a,b", "/a,b", True)
    assert parse_mount("/a://b/:rw") == Mount("/a", "/b")
    for text in ("a", "/a:b", "/a:/b:z", "/a:/b:ro,suid", "/a:/", "/a:/b/..", ":/b", "/a\n"):
        with pytest.raises(InputError, match="is no mount"):
            parse_mount(text)


def test_paths_become_absolute_and_a_name_that_could_be_either_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "python").mkdir()
    spec = build_spec(["true"], {"image": "x.sif", "mounts": ["data:/data:ro"]})
    assert (spec.image, spec.mounts) == (f"{tmp_path}/x.sif", (f"{tmp_path}/data:/data:ro",))
    with pytest.raises(InputError, match=r"write \./python for what lies here, or docker://python"):
        build_spec(["true"], {"image": "python"})


def test_yarns_variables_name_an_image_and_its_mounts():
    more = {"MOUNTS": "/a:/b:ro+rprivate,/c:/d:private", "CONTAINER_NETWORK": "host", "RUN_OVERRIDE_DISABLE": "False"}
    env = DOCKER | {f"YARN_CONTAINER_RUNTIME_DOCKER_{name}": value for name, value in more.items()}
    assert docker_request(env) == ("lab.example/x", ("/a:/b:ro", "/c:/d"))
    assert docker_request(env | {"YARN_CONTAINER_RUNTIME_TYPE": "default"}) is None


@pytest.mark.parametrize(
    "setting",
    [
        *("TYPE=runc", "DOCKER_IMAGE=-x", "DOCKER_MOUNTS=/a:/b:rw+shared", "DOCKER_CONTAINER_NETWORK=bridge"),
        *("DOCKER_RUN_PRIVILEGED_CONTAINER=true", "DOCKER_RUN_OVERRIDE_DISABLE=true", "DOCKER_PORTS_MAPPING=80:80"),
        *("DOCKER_TMPFS_MOUNTS=/run", "DOCKER_CLIENT_CONFIG=hdfs:///config.json"),
    ],
)
def test_what_yarn_asks_beyond_that_is_refused_by_name(setting):
    name, value = f"YARN_CONTAINER_RUNTIME_{setting}".split("=")
    with pytest.raises(InputError, match=name):
        docker_request(DOCKER | {name: value})
