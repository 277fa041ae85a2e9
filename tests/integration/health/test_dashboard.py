"""The dashboard in a real Chromium. Set SCREENSHOTS to a folder to keep pictures of it."""

import datetime
import json
import os
import shutil
import signal
from functools import partial
from pathlib import Path

import pytest
import trustme
from playwright.async_api import async_playwright, expect

from holdshort.runtime import jetstream
from holdshort.runtime.connection import connect
from tests.support import documents as make
from tests.support.envoy import Envoy, replicas, traffic
from tests.support.ports import free_port
from tests.support.speaking import on, report, report_for, say
from tests.support.waiting import PATIENCE, eventually

AGGREGATOR = "health-aggregator"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")

pytestmark = [
    pytest.mark.browser,
    pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH"),
]

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture
async def page(stack, user):
    """Fails the test if the page throws, or asks anything of another host."""
    await stack.start(AGGREGATOR)
    await report_for(user, "intake", "loader", "binder", "rules-compiler", "xds")
    origin, faults = f"http://{stack.address(AGGREGATOR)}/", []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM)
        page = await browser.new_page(viewport={"width": 1360, "height": 860})
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda r: r.url.startswith(origin) or faults.append(r.url))
        await page.goto(origin)
        yield page
        await browser.close()
    assert faults == []


async def picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        await page.screenshot(path=Path(folder, f"{name}.png"))


async def test_the_keyboard_finds_a_root_cause_among_ten_thousand_routes(stack, user, page):
    word = json.dumps({"state": "ok", "revision": 1, "active_revision": 1}).encode()
    async with connect(stack.nats_url, "holdshort", "test") as bus:
        for team in range(20):
            subjects = (f"readiness.xds.a.httproute.team-{team}.r{n}" for n in range(500))
            await jetstream.store(bus, ((subject, word, None) for subject in subjects))
    bundle, secret = "policybundle.shop.orders", "secret.shop.token"
    await say(user, "intake", "service.shop.orders")
    await say(user, "loader", bundle, "not_ready", depends_on=[on(secret)])
    needs = [on("service.shop.orders", "needs"), on(bundle)]
    await say(user, "xds", "httproute.shop.orders", "not_ready", depends_on=needs)

    await expect(page.locator("#range")).to_have_text("1\N{EN DASH}100 of 10,003")
    await expect(page.locator("#causes li")).to_have_text(
        ["2 affectedSecret shop/token NotFound it does not exist; apply it"]
    )
    await page.get_by_role("button", name="Next").press("Enter")
    await expect(page.locator("#range")).to_contain_text("101\N{EN DASH}200")
    await page.keyboard.press("/")
    await page.keyboard.type("route shop")
    await expect(page.locator("#range")).to_contain_text("of 1")
    await expect(page.locator("#resources a")).to_have_text(["shop/orders"])
    for key in ("Tab", "Tab", "Tab", "Tab", "Enter"):
        await page.keyboard.press(key)

    await expect(page.locator("#detail-heading")).to_be_focused()
    await expect(page.locator(".broken > .edge")).to_have_text(["✕ waits for"] * 2)
    await expect(page.locator(".at-fault")).to_contain_text("Secret shop/token")
    await picture(page, "chain")

    await say(user, "xds", "httproute.shop.orders")
    await expect(page.locator(".transitions .badge")).to_have_text(["✓ok", "…not ready"])
    await page.keyboard.press("Escape")
    await expect(page.locator("#resources a")).to_be_focused()
    await page.get_by_label("Search").fill("")
    await page.get_by_label("State", exact=False).last.select_option("not ready")
    await expect(page.locator("#resources td:nth-child(2)")).to_have_text(["PolicyBundle"])


async def test_a_route_shows_its_endpoints_and_traffic_beside_proxies_and_certificates(
    stack, user, page
):
    for component in ("intake", "xds"):
        await report(user, component, "gone")
    await stack.start("intake", "xds")
    envoy = await Envoy.start(stack)
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    issued = trustme.CA().issue_cert(
        "pay.example", not_before=now - 85 * day, not_after=now + 5.5 * day
    )
    everyone = {"allowedRoutes": {"namespaces": {"from": "All"}}}
    https = make.https_listener(free_port(), "tls", hostname="pay.example")
    edge = make.gateway(
        "gateway", make.listener(stack.gateway_port, **everyone), https, namespace="default"
    )
    orders = make.route(
        "orders", make.rule("/orders"), make.rule("/cart"), hostnames=["shop.example"]
    )
    async with replicas() as three:
        await user.apply(make.tls_secret("tls", issued, "default"), edge)
        await user.apply(make.service("web"), make.slice_of("web", three))
        await user.send("docker-source", orders)
        await user.verdict_becomes(orders, state="ok")
        await three[2].stop()
        async with traffic(partial(envoy.status, "/cart", host="shop.example"), 1) as statuses:
            await user.verdict_becomes(orders, reason="BackendUnreachable")
            three[0].status = 500
            await eventually(lambda: 500 in statuses)

        await expect(page.locator("#proxies")).to_contain_text("Gateway default/gateway")
        await expect(page.locator("#certificates")).to_contain_text("default/tls expires in 5 days")
        await expect(page.locator("#resources tbody th").first).to_have_text("Problems")
        await page.locator("#resources").get_by_role("link", name="shop/orders").click()
        await expect(page.locator("#route dd").first).to_have_text("shop.example")
        await expect(page.locator("#route dd").last).to_contain_text("/cart")
        await expect(page.locator("#route li").first).to_contain_text(
            f"127.0.0.3:{three[2].port} refuses"
        )
        await expect(page.locator("figcaption .errors")).to_have_text(
            f"{statuses.count(500)} errors"
        )
        await expect(page.locator("#route rect.errors").first).to_be_visible()
        await expect(page.locator(".at-fault")).to_contain_text("Service shop/web")
        await page.set_viewport_size({"width": 1360, "height": 1240})
        await picture(page, "route")

        await expect(page.get_by_text("; from docker-source")).to_be_visible()
        await page.get_by_label("Search").fill("docker")
        names = page.locator("#resources td:nth-child(3)")
        await expect(names).to_have_text(["shop/orders from docker-source"])


async def test_users_text_stays_text_and_a_lost_connection_shows(stack, user, page):
    name = "<img/src=x/onerror=alert(1)&a=%zz#"
    markup = "<img src=x onerror=alert(1)>"
    await report(user, name, "warn", reason=markup, message=markup)
    await say(user, "xds", f"thing.shop.{name}", "error", kind=markup, message=markup)
    await page.locator("#resources a").click()
    await expect(page.locator("#detail-heading")).to_have_text(f"{markup} shop/{name}")
    await expect(page.locator("#components")).to_contain_text(markup)
    await expect(page.locator("main img")).to_have_count(0)

    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = await background()
    await page.emulate_media(color_scheme="dark")
    await eventually(background, lambda colour: colour != light)
    await picture(page, "dark")

    overall, process = page.get_by_role("status"), stack.processes[AGGREGATOR].process
    process.send_signal(signal.SIGSTOP)
    try:
        await expect(overall).to_contain_text("State unknownConnectionLost")
        await picture(page, "lost")
    finally:
        process.send_signal(signal.SIGCONT)
    await expect(overall).to_contain_text("Ready, with problems")
    await stack.stop("nats")
    await expect(overall).to_contain_text("State unknownBusUnreachable")


async def test_a_browser_gives_the_token_as_a_password(stack):
    (file := stack.folder / "token").write_text("sixteen-letters!")
    await stack.start(AGGREGATOR, token_file=file)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM)
        page = await browser.new_page(
            http_credentials={"username": "me", "password": file.read_text()}
        )
        await page.goto(f"http://{stack.address(AGGREGATOR)}/")
        await expect(page.locator("#connection")).to_have_text("Live")
        await browser.close()
