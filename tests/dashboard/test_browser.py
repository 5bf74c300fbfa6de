"""Tests of the dashboard in Chromium, against a dedicated service."""

import csv
import json
import re
from urllib.parse import urlsplit
from zipfile import ZipFile

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

from tests.dashboard.seeds import HTML_INJECTION, add_failures
from tests.helpers.compilation import create_matmul_request, create_normal_arrays
from tests.helpers.models import build_attention_model
from tests.system.jobs import wait_for_job
from tools.browser import launch_chromium
from tools.servers import TOKEN, create_deployment

pytestmark = pytest.mark.browser
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def service():
    with create_deployment() as started_deployment:
        yield started_deployment.start_service()


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as instance:
        yield instance


@pytest.fixture
def anonymous_page(browser, service):
    """An unauthenticated page. A script error or a request to another origin fails the test."""
    url, errors = service.create_client().url, []
    with browser.new_context(base_url=url) as context:
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.on(
            "console",
            lambda message: "Content Security" in message.text and errors.append(message.text),
        )
        page.on("request", lambda request: url in request.url or errors.append(request.url))
        yield page
    assert errors == []
    tracebacks = [line for line in service.output.splitlines() if "Traceback" in line]
    assert not tracebacks, tracebacks[0]


@pytest.fixture
def page(anonymous_page, service):
    anonymous_page.goto(service.wait_for_output("signs in to the dashboard: "))
    return anonymous_page


def get_button(page, name):
    return page.get_by_role("button", name=name)


def click_link(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def download_file(page, name):
    with page.expect_download(timeout=90_000) as download:
        click_link(page, name)
    return download.value.path()


def test_job_workflow_from_submission_to_download(page, service, tmp_path, monkeypatch):
    click_link(page, "New job")
    page.get_by_label("A", exact=True).wait_for()
    page.get_by_label("Kernel").fill("def product(A, B):\n    open(A)\n    return A @ B")
    get_button(page, "Preview the space").click()
    expect(page.locator("#form-error")).to_contain_text("Line 2: `open` is not supported")
    expect(page.locator("#gutter .error-line")).to_have_text("2")

    page.get_by_label("Kernel").fill(source := "def product(A, B):\n    return A @ B")
    page.get_by_label("Sizes").fill("M = 90, K=80 N=70")
    page.get_by_label("Seconds").fill("")
    page.get_by_label("Trials").fill("14")
    get_button(page, "Preview the space").click()
    expect(page.locator("#knobs")).to_contain_text("tile_k")
    get_button(page, "Start the search").click()

    expect(page.locator("h1")).to_have_text("product succeeded")
    client, job = service.create_client(), urlsplit(page.url).path.split("/")[2]
    expect(page.locator("#timeline .point")).to_have_count(14)
    expect(page.locator("#importance .point").first).to_be_attached()
    expect(page.locator("#parallel .js-line")).to_have_count(15)
    expect(page.locator("#roofline-note")).to_contain_text(re.compile(r"\d+% of what"))

    click_link(page, "Trials")
    trials, numbers = client.all_trials(job), page.locator("tbody a")
    by_time = sorted(trials, key=lambda trial: trial["ms"])
    expect(numbers).to_have_text([str(trial["number"]) for trial in by_time])
    click_link(page, "rows_i")
    by_rows = sorted(trials, key=lambda trial: trial["parameters"]["rows_i"])
    expect(numbers).to_have_text([str(trial["number"]) for trial in by_rows])
    rows = list(csv.DictReader(download_file(page, "Download as CSV").open(encoding="utf-8-sig")))
    assert [float(row["ms"]) for row in rows] == [trial["ms"] for trial in trials]

    for number in (0, 5):
        page.get_by_label(f"Compare trial {number}", exact=True).check()
    get_button(page, "Compare two").click()
    first_knobs, other_knobs = trials[0]["parameters"], trials[5]["parameters"]
    expect(page.locator(".changed th")).to_have_text(
        [knob for knob in first_knobs if first_knobs[knob] != other_knobs[knob]]
    )

    click_link(page, "Recipe and code")
    best = client.job(job)["best"]["recipe"]
    expect(page.locator(".steps b")).to_have_text(
        ["untransformed", *(step["step"] for step in best)]
    )
    expect(page.locator("#code")).to_contain_text("vector_size")
    page.locator("#step-0").click()
    expect(page.locator("#code")).not_to_contain_text("vector_size")
    assert "tw_product.h" in ZipFile(download_file(page, "Export the code")).namelist()

    click_link(page, "Recipes")
    click_link(page, "product")
    text = download_file(page, "Download the recipe").read_text()
    assert json.loads(text)["steps"] == best
    (tmp_path / f"recipe-{job}.json").write_text(text)
    (path := tmp_path / "kernel.py").write_text(source)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEWRIGHT_URL", client.url)
    monkeypatch.setenv("TILEWRIGHT_TOKEN", TOKEN)
    a, b = create_normal_arrays((90, 80), (80, 70))
    exec(page.locator(".code").inner_text(), namespace := {"product": path, "A": a, "B": b})
    assert namespace["fast"].recipe == best
    np.testing.assert_allclose(namespace["fast"](a, b), a @ b)


def test_examples_and_model_can_be_previewed(page, tmp_path):
    page.goto("/new")
    for example in page.locator("[data-example]").all():
        example.click()
        expect(page.locator("#space")).to_be_hidden()
        get_button(page, "Preview the space").click()
        expect(page.locator("#space")).to_be_visible()
    onnx.save(build_attention_model(8, 2), path := tmp_path / "model.onnx")
    page.get_by_label("Or an ONNX model").set_input_files(path)
    page.get_by_label("token ids:0").fill("int64[1, 9]")
    get_button(page, "Preview the space").click()
    expect(page.locator("#knobs")).to_contain_text("_in_")


def test_job_can_be_searched_and_cancelled_by_keyboard(page, service):
    body = create_matmul_request(budget={"seconds": 600, "trials": 9999})
    body["kernel"]["source"] = body["kernel"]["source"].replace("mm", "endless")
    job = (client := service.create_client()).submit(body)["id"]
    page.keyboard.press("/")
    page.keyboard.type("nothing like it")
    expect(page.locator("#list")).to_contain_text("No job matches")
    page.get_by_label("Search").fill("ENDLESS float64")
    expect(page.locator("tbody tr")).to_have_count(1)
    expect(page.locator("progress")).to_be_visible()
    for _ in range(4):
        page.keyboard.press("Tab")
    before = page.locator("#list").inner_text()
    expect(page.locator("#list")).not_to_have_text(before, use_inner_text=True)
    expect(get_button(page, "Cancel")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("tbody .badge")).to_have_text("cancelled")
    assert client.job(job)["state"] == "cancelled"

    click_link(page, "endless")
    page.once("dialog", lambda dialog: dialog.accept())
    get_button(page, "Delete").click()
    expect(page.locator("h1")).to_have_text("Jobs")
    assert page.goto(f"/jobs/{job}").status == 404
    expect(page.locator("main")).to_contain_text("There is no job")


def test_pages_escape_user_text_and_fit_narrow_dark_viewport(page, service):
    kernel = {
        "source": f"# {HTML_INJECTION}\ndef f(a, mode):\n    return a * 2",
        "filename": HTML_INJECTION,
    }
    arguments = {"a": "float64[999]", "mode": {"type": "literal", "value": repr(HTML_INJECTION)}}
    body = {"kernel": kernel, "arguments": arguments, "budget": {"trials": 2}}
    job = wait_for_job(client := service.create_client(), client.submit(body)["id"])["id"]
    add_failures(service.data_directory, client, job)
    page.set_viewport_size({"width": 375, "height": 700})
    light_background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    get_button(page, "light and dark").click()
    tabs = ("", "/trials", "/recipe", "/recipe?trial=3", "/compare?b=3")
    for path in [
        "/",
        "/recipes",
        f"/recipes/{job}",
        "/workers",
        "/new",
        *(f"/jobs/{job}{tab}" for tab in tabs),
    ]:
        assert page.goto(path, wait_until="networkidle").ok
        assert page.locator("main img").count() == 0
        assert page.title().endswith("Tilewright")
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light_background
    page.goto(f"/jobs/{job}")
    expect(page.locator("#failures")).to_contain_text(HTML_INJECTION)
    expect(page.locator("#failures h3")).to_have_text(["crashed 2 trials", "wrong result 1 trial"])
    rows = list(csv.DictReader(page.request.get(f"/v1/jobs/{job}/trials.csv").text().splitlines()))
    assert rows[-1]["message"] == f"'=HYPERLINK(1) {HTML_INJECTION}"


def test_login_with_token_and_logout(anonymous_page):
    assert anonymous_page.goto("/workers").status == 401
    anonymous_page.get_by_label("Token").fill("wrong")
    anonymous_page.keyboard.press("Enter")
    expect(anonymous_page.locator("#form-error")).to_contain_text("not the service's token")
    anonymous_page.get_by_label("Token").fill(TOKEN)
    anonymous_page.keyboard.press("Enter")
    expect(anonymous_page.locator("tbody")).to_contain_text("cpu:")
    assert anonymous_page.evaluate("document.cookie") == ""
    get_button(anonymous_page, "Sign out").click()
    expect(anonymous_page.locator("h1")).to_have_text("Sign in")


def test_api_docs_work_without_external_hosts(page):
    page.goto("/docs")
    operation = page.locator("#operations-jobs-list_jobs")
    operation.locator(".opblock-summary-control").click()
    get_button(operation, "Try it out").click()
    get_button(operation, "Execute").click()
    expect(operation.locator(".live-responses-table")).to_contain_text('"total"')
