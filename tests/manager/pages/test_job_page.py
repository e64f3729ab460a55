"""One job's page, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.manager.pages.rig import HTML, fetch, person, session, sign_in, url_of
from tests.support.live import eventually, until_exists
from treadle.model.job_spec import JobSpec, Step

pytestmark = pytest.mark.slow


def test_a_failed_sweep_opens_on_its_failure_and_its_tasks_are_filtered_by_state(cluster, page):
    grid = {"rate": ["0.1", HTML], "seed": [str(seed) for seed in range(30)]}
    script = "echo from $TREADLE_TASK_INDEX; [ $TREADLE_TASK_INDEX != 57 ]"
    job = cluster.ended(cluster.start(script, grid=grid, vcores=0.5, memory_mib=256)).id
    sign_in(page, cluster, f"/jobs/{job}")
    expect(page.locator(".log")).to_have_text("from 57")
    expect(page.locator("#output .chip")).to_have_text(["task 57", f"rate={HTML}", "seed=27"])
    page.get_by_role("link", name="1 failed").click()
    expect(page.locator("#tasks [data-row]")).to_have_text(["Task 57"])
    expect(page.locator("#tasks .chip")).to_have_text([f"rate={HTML}", "seed=27"])
    page.get_by_role("link", name="Succeeded", exact=True).click()
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#tasks [data-row]")).to_have_text([f"Task {task}" for task in range(50, 60) if task != 57])
    page.get_by_role("link", name="Task 59").click()
    expect(page.locator(".log")).to_have_text("from 59")
    page.locator("#message").get_by_role("link", name="task 57").click()
    expect(page.locator(".log")).to_have_text("from 57")


def test_a_step_has_a_page(cluster, page):
    job = cluster.start(until_exists("end"), nodes=1)
    eventually(lambda: cluster.api.job(job).running)
    step = cluster.start("echo in a step", step=Step(job), memory_mib=None)
    assert cluster.ended(step).state == "succeeded"
    sign_in(page, cluster, f"/jobs/{step}")
    expect(page.locator(".log")).to_have_text("in a step")


def test_a_message_links_the_jobs_that_it_names(cluster, page):
    first, second = (cluster.start("true", hold=True) for _ in range(2))
    sign_in(page, cluster, f"/jobs/{cluster.start('true', after=(first, second))}")
    page.locator("#why .lead").get_by_role("link", name=second).click()
    expect(page.locator("h1")).to_contain_text(f"#{second}")


@pytest.mark.parametrize("part", ["output", "tasks"])
def test_a_link_lands_on_its_part_of_the_page(cluster, page, part):
    job = cluster.ended(cluster.start("seq 100", count=12, memory_mib=256)).id
    sign_in(page, cluster, f"/jobs/{job}#{part}")
    expect(page.locator("#log-state")).to_have_text("Ended")
    expect(page.locator(f"#{part} h2")).to_be_in_viewport()
    expect(page.locator("h1")).not_to_be_in_viewport()


@pytest.mark.parametrize("has_ended", [False, True])
def test_only_the_end_of_a_long_log_is_fetched(cluster, page, has_ended):
    job = cluster.start(f"seq 2000000; echo > written; {until_exists('go')}")
    cluster.written("written")
    if has_ended:
        cluster.release("go")
        cluster.ended(job)
    fetched = []
    page.on("response", lambda answer: fetched.append(answer))
    sign_in(page, cluster, f"/jobs/{job}")
    page.wait_for_function("() => document.querySelector('.log')?.textContent.endsWith('1999999\\n2000000\\n')")
    expect(page.locator(".log .notice").first).to_contain_text("bytes of stdout are skipped")
    expect(page.locator(".log-cut")).to_be_visible()
    expect(page.locator(".log-cut code")).to_have_text(f"treadle logs {job}")
    expect(page.locator("#streams")).to_be_hidden()
    assert (
        0 < sum(int(answer.headers["content-length"]) for answer in fetched if answer.url.endswith("/output")) < 3 << 20
    )


def test_a_progress_bar_stays_on_one_line(cluster, page):
    steps = rf"printf 'a\r\n10%%\r20%%\r'; {until_exists('more')}; printf '30%%'; {until_exists('end')}"
    job = cluster.start(rf"{steps}; printf '\r100%%\ndone\n'")
    sign_in(page, cluster, f"/jobs/{job}")
    for shown, step in (("a\n20%", "more"), ("a\n30%", "end"), ("a\n100%\ndone\n", "")):
        expect(page.locator(".log")).to_have_text(re.compile(f"^{shown}$".replace("\n", r"\n")))
        cluster.release(step)


def test_output_that_is_elsewhere_is_not_called_none(site, page):
    site.manager()
    node = site.agent("n1")
    to_file = site.ended(site.start("echo hello", grid={"x": ["a"]}, output="out/{job}-{x}.txt")).id
    silent, on_node = (site.ended(site.start(script)).id for script in ("true", "echo hello"))
    sign_in(page, site, f"/jobs/{to_file}")
    expect(page.locator("#output-file code")).to_have_text(str(site.folder / f"out/{to_file}-a.txt"))
    expect(page.locator(".log")).to_be_hidden()
    node.stop()
    page.goto(f"{url_of(site)}/jobs/{on_node}")
    expect(page.locator("#output-gap")).to_have_text("Its output is on n1, which is out of touch")
    page.goto(f"{url_of(site)}/jobs/{silent}")
    expect(page.locator(".log")).to_have_attribute("data-empty", "No output")
    expect(page.locator(".log")).to_be_visible()


def test_a_button_shows_that_it_works_acts_once_and_says_what_went_wrong(cluster, page):
    job, calls = cluster.start("true", hold=True), []
    sign_in(page, cluster, f"/jobs/{job}")
    expect(page.locator("#command")).to_be_visible()
    page.route("**/cancel", lambda route: calls.append(route))
    page.locator("#cancel").dblclick()
    answer = page.locator("#confirm-yes")
    with page.expect_request("**/cancel"):
        answer.dblclick()
    expect(answer).to_have_text("Working…")
    page.keyboard.press("Enter")
    while not calls:
        expect(answer).to_be_disabled()
    calls[0].abort()
    expect(page.locator("#confirm-problem")).to_contain_text("The manager does not answer. It may not have been done")
    assert len(calls) == 1
    page.unroute("**/cancel")
    answer.click()
    expect(page.locator("#job-state")).to_have_text("cancelled")


def test_a_job_with_several_failures_opens_on_the_first_and_its_owner_sees_why_in_the_list(cluster, page):
    job = cluster.ended(
        cluster.start("echo task $TREADLE_TASK_INDEX; [ $TREADLE_TASK_INDEX -lt 3 ]", count=5, throttle=1)
    )
    unstarted = cluster.ended(cluster.api.submit(JobSpec(["no-such-program"])))
    sign_in(page, cluster, f"/jobs/{job.id}")
    expect(page.locator("#output pre")).to_have_text("task 3\n")
    page.goto(f"{url_of(cluster)}/jobs?q=%23{unstarted.id}")
    expect(page.locator("main")).to_contain_text("cannot run 'no-such-program'")


def test_stdout_and_stderr_are_each_headed_by_their_name(cluster, page):
    job = cluster.ended(cluster.start("echo first >&2; echo second")).id
    sign_in(page, cluster, f"/jobs/{job}")
    expect(page.locator(".log span")).to_have_text(["second", "first"])
    headings = "spans => spans.map((span) => getComputedStyle(span, '::before').content)"
    assert page.locator(".log span").evaluate_all(headings) == ['"stdout"', '"stderr"']
    expect(page.locator("#streams")).to_be_visible()
    expect(page.locator(".log-cut")).to_be_hidden()


def test_a_job_whose_node_is_lost_is_not_said_to_run(site, page):
    site.manager("--config", site.write("settings.toml", "[manager]\nnode_timeout = 5"))
    node, job = site.agent("n1"), site.start(f"echo > began; {until_exists('end')}")
    site.written("began")
    node.kill()
    sign_in(page, site, f"/jobs/{job}")
    expect(page.locator("#job-state")).to_have_text("waiting")
    expect(page.locator("#waited")).to_contain_text("for its first start")
    expect(page.locator("#elapsed")).to_contain_text("since its first start; nothing runs now")
    ran_for = page.locator("#tasks [data-label='Ran for']")
    at_first, elapsed = ran_for.all_inner_texts(), page.locator("#elapsed").text_content()
    expect(page.locator("#elapsed")).not_to_have_text(elapsed)
    expect(ran_for).to_have_text(at_first)
    page.goto(f"{url_of(site)}/jobs")
    expect(page.locator("[data-label=Elapsed]")).to_contain_text("since its first start")
    site.release("end")


def test_only_its_owner_sees_which_cards_a_job_asks_for(cluster):
    cards = {"gpus": 1, "gpu_model": "h100,a100", "gpu_memory_mib": 40960, "fpgas": 1, "fpga_type": "xilinx"}
    url = f"{url_of(cluster)}/jobs/{cluster.start('true', hold=True, wait_for_nodes=True, **cards)}"
    facts = ["GPU model</dt><dd>h100,a100<", "GPU memory</dt><dd>at least 40 GiB<", "FPGA type</dt><dd>xilinx<"]
    for api, shown in ((cluster.api, facts), (person(cluster, "ann")[1], [])):
        text = fetch(url, **session(api)).text
        assert [fact for fact in facts if fact in text] == shown


def test_failed_attempts_say_which_were_tried_again_and_how_that_went(cluster, page):
    script = "[ $TREADLE_TASK_INDEX = 0 ] && [ -e tried ] || { touch tried; exit 1; }"
    job = cluster.ended(cluster.start(script, count=2, retries=1, throttle=1)).id
    sign_in(page, cluster, f"/jobs/{job}")
    page.get_by_role("link", name="1 failed").click()
    expect(page.locator("#retried")).to_contain_text("1 task failed for good")
    rows = page.locator("#tasks tbody tr")
    expect(rows).to_have_count(3)
    expect(rows.filter(has_text="Task 0").locator(".sequel")).to_have_text(["tried again: succeeded"])
    expect(rows.filter(has_text="Task 1").locator(".sequel")).to_have_text(["tried again: failed"])


@pytest.mark.parametrize(("count", "query"), [(40, ""), (40, "?state=failed"), (8, "?state=failed")])
def test_a_running_sweep_opens_on_its_failure_and_is_said_to_hold_its_own_room(cluster, page, count, query):
    script = "echo from $TREADLE_TASK_INDEX; [ $TREADLE_TASK_INDEX -lt 2 ] && exit $TREADLE_TASK_INDEX; sleep 600"
    job = cluster.start(script, count=count, memory_mib=256)
    eventually(lambda: cluster.api.job(job).tasks.failed)
    sign_in(page, cluster, f"/jobs/{job}{query}")
    expect(page.locator(".log")).to_have_text("from 1")
    expect(page.locator("#why")).to_contain_text("Its own tasks · 4 cores")
