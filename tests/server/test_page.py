"""The status page, in headless Chromium."""

import pytest
from playwright.sync_api import expect, sync_playwright

from branchworker import GitTarget
from fixtures.programs import require
from fixtures.service import ADMIN

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
MARKUP = "<img src=x onerror=alert(1)>"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    program = require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Show status").click()


def test_it_asks_for_a_token_and_then_follows_the_service(page, serve, remote):
    served = serve({"site": {}, "blog": {"branch": "blog"}}, retry_initial="1h")
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(served.url)
    sign_in(page, "guess")
    expect(page.get_by_role("alert")).to_have_text("This token is not valid.")
    sign_in(page, ADMIN)
    rows = page.locator("#branches tbody tr")
    expect(rows).to_contain_text(["healthy", "healthy"])

    served.admin.put(
        f"/targets/blog/files/{MARKUP}", params={"author": "Ada &amp; Bo <a@b>", "wait": True}
    )
    remote.hook("pre-receive", f"echo 'frozen {MARKUP}' >&2; exit 1")
    served.admin.put("/targets/site/files/a")
    expect(page.locator("#commits")).to_contain_text(f"Add {MARKUP}")
    expect(page.locator("#commits")).to_contain_text("Ada &amp; Bo")
    expect(rows.first).to_contain_text(f"frozen {MARKUP}")
    expect(rows.first).to_contain_text("Next retry in")
    expect(page).to_have_title("1 failing · branchworker")
    expect(page.locator("#latency-chart .dots")).to_have_count(1)
    expect(page.locator("#admission tbody tr")).to_have_count(3)
    assert page.locator("main img").count() == 0

    page.get_by_role("button", name="Forget token").click()
    sign_in(page, "token-of-blog")
    expect(page.locator("#shown")).to_have_text("1 branch")
    expect(page.locator("#figures")).to_be_hidden()
    served.stop()
    expect(page.get_by_role("status")).to_contain_text("does not answer")
    assert all(url.startswith(f"{served.url}/") and "token-of" not in url for url in requested)


def test_a_thousand_branches_are_paged_and_filtered(page, serve, remote):
    served = serve({})
    for number in range(1000):
        served.service.add_target(GitTarget(f"t{number}", remote.url, f"b{number}", window="1h"))
    served.service.target("t987").write("a", "a")
    page.goto(served.url)
    sign_in(page, ADMIN)
    rows = page.locator("#branches tbody tr")
    expect(page.locator("#shown")).to_have_text("50 of 1,000 branches, the worst first")
    expect(rows.first).to_contain_text("b987")
    page.get_by_role("button", name="Show more").click()
    expect(rows).to_have_count(200)
    page.get_by_label("Filter").fill("T98")
    expect(rows).to_have_count(11)
    page.get_by_role("button", name="waiting").click()
    expect(rows).to_have_count(1)
