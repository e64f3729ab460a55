"""GPU hours by model, and the hours that were used."""

import csv
from collections import Counter

import pytest
from msgspec.structs import replace

from tests.support.clusters import cluster, node
from tests.support.live import until_exists
from treadle.manager.state.recording import usage_of
from treadle.manager.usage_tables import used_text
from treadle.model.hardware import Gpu, Hardware
from treadle.protocol.api import UsageRow


def with_cards(*models):
    return replace(node("n"), hardware=Hardware(gpus=tuple(Gpu(f"gpu-{n}", model) for n, model in enumerate(models))))


def gpu_seconds(sim, job):
    [attempt] = [attempt for attempt in sim.launched if attempt.job == job]
    attempt = sim.cluster.view.attempts.get(attempt.container, attempt)
    seconds = Counter()
    for (*_, resource), amount in usage_of(sim.run(job), attempt, sim.now):
        seconds[resource] += amount * resource.startswith("gpus")
    return +seconds


def test_an_attempt_is_charged_for_the_cards_that_it_got_though_its_node_changes_or_goes():
    sim = cluster([with_cards("A100", "T4", "V100")])
    sim.submit("part", gpus=0.5, gpu_model="v100")
    sim.submit("both", gpus=2)
    sim.advance(100)
    sim.restart()
    sim.join(with_cards("H100", "H100", "H100"))
    assert gpu_seconds(sim, "both") == {"gpus": 200, "gpus:A100": 100, "gpus:T4": 100}
    sim.cluster.nodes.forget("n", sim.now)
    assert gpu_seconds(sim, "part") == {"gpus": 50, "gpus:V100": 50}


def test_an_attempt_that_was_stored_without_models_takes_those_of_its_cards():
    sim = cluster([with_cards("T4")])
    sim.submit("old", gpus=1)
    sim.advance(10)
    sim.launched[0].gpu_models = {}
    sim.restart()
    assert gpu_seconds(sim, "old") == {"gpus": 10, "gpus:T4": 10}


def test_the_time_before_a_node_was_lost_is_not_charged_again_when_it_returns():
    sim = cluster([with_cards("T4")])
    sim.submit("job", gpus=1)
    sim.advance(100)
    sim.cluster.nodes.lose("n", sim.now)
    sim.cluster.nodes.connected(with_cards("T4"), sim.now, containers=[sim.launched[0].container])
    sim.advance(10)
    assert gpu_seconds(sim, "job") == {"gpus": 10, "gpus:T4": 10}


def test_the_command_gives_each_model_of_ended_and_running_tasks(site):
    cards = '[agent.hardware]\ngpus = [{ model = "Tesla T4" }, { model = "A100" }]'
    site.up("--config", site.write("settings.toml", cards))
    site.ended(site.start("true", gpus=1, gpu_model="t4"))
    site.start(f"echo > runs; {until_exists('go')}", gpus=0.5, gpu_model="a100")
    site.written("runs")
    [row] = site.json("usage")["usage"]
    assert list(row["gpu_hours_by_model"]) == ["A100", "Tesla T4"]
    assert sum(row["gpu_hours_by_model"].values()) == pytest.approx(row["gpu_hours"])
    assert site("usage").stdout.splitlines()[0].split()[-3:] == ["A100", "Tesla", "T4"]
    headings, _ = csv.reader(site("usage", "--csv").stdout.splitlines())
    assert headings[-2:] == ["gpu_hours:A100", "gpu_hours:Tesla T4"]


def test_a_period_that_ends_before_it_starts_is_refused(site):
    site.manager()
    assert "later than" in site("usage", "--since", "2030-02-02", "--until", "2030-02-01", code=2).stderr


def test_hours_that_were_not_measured_are_told_from_those_that_were_idle():
    def row(used, unmeasured):
        return UsageRow(None, "ann", None, core_hours=10, used_core_hours=used, unmeasured_core_hours=unmeasured)

    texts = [used_text([row(*hours)], "vcores") for hours in [(0, 0), (0, 10), (1, 6)]]
    assert texts == ["0%", "unknown", "25% of 4.000 h"]
