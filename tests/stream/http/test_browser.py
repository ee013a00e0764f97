"""End-to-end tests of the dashboard in headless Chromium."""

import json
import re
import signal

import numpy as np
import pytest
from demo_process import run_demo_dashboard
from deployment import Deployment
from listeners import FEATURES, build_event, build_request, load_tracks, send_sample_events
from playwright.async_api import expect
from services import Redis
from sidecar import run_sidecar

from daypart.stream.http.server import create_application, serve_application

pytestmark = pytest.mark.asyncio(loop_scope="module")

SPECIAL_CHARACTER_IDS = [
    '<img src=x onerror="alert(1)"></h2><script>alert(2)</script>',
    "a/b/../c",
    "{id}",
    "100% %2F %zz",
    "what?#&=+\\",
    "ünï 音楽 🎧",
    "__proto__",
    "..",
    "x" * 256,
]
RULES_CONFIG = """
[surfaces.family]
exclude_explicit = true

[experiment]
name = "spring"
arms.treatment = { share = 1, scorer = "blend" }
"""
# Returns the visible text whose WCAG contrast ratio is under 4.5.
FIND_LOW_CONTRAST = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const paint = (color, opacity = 1) => {
    Object.assign(canvas, { fillStyle: color, globalAlpha: opacity }).fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const listStyles = (node) =>
    node ? [...listStyles(node.parentElement), getComputedStyle(node)] : [];
  return [...document.querySelectorAll("body *")].filter((element) => {
    const hasText = [...element.childNodes].some((node) => node.data?.trim());
    if (!hasText || !element.checkVisibility()) return false;
    const styles = listStyles(element);
    const background = styles.map((style) => paint(style.backgroundColor)).at(-1);
    const color = styles.at(-1)[element instanceof SVGElement ? "fill" : "color"];
    const text = paint(color, styles.reduce((product, style) => product * style.opacity, 1));
    return Math.max(text / background, background / text) < 4.5;
  }).map((element) => element.textContent);
}"""


@pytest.fixture(scope="module")
def demo():
    """The process and the URL of the one demo that the tests share."""
    with run_demo_dashboard() as process_and_url:
        yield process_and_url


async def open_dashboard(page, sidecar):
    await page.goto(str(sidecar.http.make_url("/")))


async def look_up_user(page, user):
    await page.get_by_label("Listener ID").fill(user)
    await page.keyboard.press("Enter")


async def paste_list(page, content):
    await page.locator("#list").fill(content if isinstance(content, str) else json.dumps(content))
    await page.get_by_role("button", name="Re-rank").click()


async def expect_text(page, selector, text):
    await expect(page.locator(selector)).to_contain_text(text)


async def expect_ranking(page, tracks):
    await expect(page.locator("#items bdi")).to_have_text(tracks)


async def fits_viewport(page):
    return await page.evaluate("document.documentElement.scrollWidth <= innerWidth")


async def test_empty_worker_shows_instructions_then_updates_live(page):
    async with run_sidecar(features=FEATURES) as sidecar:
        await open_dashboard(page, sidecar)
        await expect_text(page, "#profile-notice", "daypart catalog load")
        await expect(page.get_by_text("Paste track IDs")).to_be_visible()
        await look_up_user(page, "ann")
        await expect_text(page, "#profile-notice", "no events of “ann”")

        await send_sample_events(sidecar)
        await sidecar.send("events", [b"not JSON"])
        await expect_text(page, "#profile-title", "The sound of ann, by time of day")
        await expect_text(page, "figure.morning", "more energy, more valence")
        await page.get_by_text("All figures").click()
        cells = page.locator("#centroid-table tr", has_text="energy").locator("td")
        await expect(cells).to_have_text(["0.10(0.10)", "0.90(0.70)"])
        await expect_text(page, "#events", "3 in all")
        await expect(page.locator("#dead-letters b")).to_have_text("1")


async def test_keyboard_changes_to_hour_scorer_and_lambda_reorder_the_list(page):
    async with run_sidecar(features=FEATURES, scorer="upstream") as sidecar:
        await send_sample_events(sidecar)
        await open_dashboard(page, sidecar)
        await paste_list(page, "mild, calm, loud")
        await expect_text(page, "#list-notice", "Look up a listener")
        await look_up_user(page, "ann")
        await expect_ranking(page, ["mild", "calm", "loud"])

        await page.locator("#lambda").press("End")
        await expect(page.get_by_label("personal")).to_be_checked()
        await expect_ranking(page, ["loud", "mild", "calm"])
        await expect_text(page, "#list-text", "2024-03-06 08:00 in Asia/Tokyo (morning)")
        await expect_text(page, "#items li:first-child", "▲ 2loud+ similarity")

        await page.locator("#hour").press("Home")
        await expect_ranking(page, ["calm", "mild", "loud"])
        await expect_text(page, "figure.current", "night")

        await page.get_by_label("opposite").press("Space")
        await expect_ranking(page, ["loud", "mild", "calm"])
        await expect_text(page, "#items li:first-child", "+ dissimilarity")
        await page.locator("#items button").last.press("Enter")
        await expect_text(page, "#explanation", "Down from 2 to 3")
        await expect_text(page, "#explanation tbody", "dissimilarityHow far its features are")
        await expect_text(page, "#explanation tbody", "−0.500")
        await expect(page.locator("#items button").last).to_be_focused()

        await page.get_by_label("personal").press("ArrowLeft")
        await expect(page.get_by_label("blend")).to_be_checked()
        await expect_text(page, "#list-legend", "history")


async def test_ids_are_escaped_and_sent_unmodified(page):
    async with run_sidecar(features=FEATURES, contexts="mood") as sidecar:
        await load_tracks(sidecar, {track: [0.5, 0.5] for track in SPECIAL_CHARACTER_IDS})
        plays = [
            build_event(identifier, identifier, 1_700_000_000, context={"mood": identifier})
            for identifier in SPECIAL_CHARACTER_IDS
        ]
        await sidecar.send("events", plays)
        await page.set_viewport_size({"width": 320, "height": 640})
        await open_dashboard(page, sidecar)
        await page.get_by_label("upstream", exact=True).check()
        await paste_list(page, "\n".join(SPECIAL_CHARACTER_IDS))
        for identifier in SPECIAL_CHARACTER_IDS:
            await look_up_user(page, identifier)
            await expect(page.locator("#profile-title")).to_have_text(
                f"The sound of {identifier}, by mood"
            )
            await expect(page.locator("figcaption b").first).to_have_text(identifier)
            await expect_text(page, "#list-text", f"tracks for {identifier}, at")
            await expect_ranking(page, SPECIAL_CHARACTER_IDS)
            assert await fits_viewport(page)
        await expect(page.locator("body img, body script")).to_have_count(0)


async def test_pasted_message_is_sent_unmodified_and_unknown_ids_are_flagged(page):
    long_id = 12345678901234567891
    async with run_sidecar(features=FEATURES) as sidecar:
        await send_sample_events(sidecar, long_id)
        await open_dashboard(page, sidecar)
        message = build_request(long_id, timestamp="2024-03-09T02:30:00+05:30", **{"lambda": 1})
        await paste_list(page, message)
        await expect_ranking(page, ["calm", "mild", "loud"])
        await expect_text(
            page, "#list-text", f"for {long_id}, at 2024-03-09 02:30 in +05:30 (night)"
        )
        await expect(page.locator("#hour")).to_have_value("2")

        await paste_list(page, [long_id, "loud", {"track_id": "calm"}])
        await expect(page.locator("#upstream-items bdi")).to_have_text(
            [str(long_id), "loud", "calm"]
        )
        await paste_list(page, "unknown\nunheard")
        await expect_text(page, "#list-notice", "features for none of these tracks")
        await paste_list(page, "{7c9e-6679} calm clam")
        await expect(page.locator("#items li:has(.label) bdi")).to_have_text(
            ["{7c9e-6679}", "clam"]
        )
        await expect_text(page, "#list-notice", "The catalogue lacks 2 tracks")
        await paste_list(page, " \n ")
        await expect_text(page, "#paste-error", "no track IDs")


async def test_invalid_message_shows_the_error_that_rerank_gives(page):
    message = build_request("ann")
    text = json.dumps(message)
    malformed_texts = [
        str(message),
        re.sub(r'"(\w+)":', r"\1:", text),
        text[:-1],
        text[1:],
        '["calm", "loud"',
    ]
    invalid_messages = [
        message | {"scorer": "persnal"},
        message | {"lambda": 5},
        message | {"surface": "raido"},
        message | {"limit": -1},
        message | {"user_id": None},
        message | {"candidates": [{"track": "calm"}]},
    ]
    invalid_texts = [*map(json.dumps, invalid_messages), text.replace("user_id", "userId")]
    async with run_sidecar(features=FEATURES) as sidecar:
        await send_sample_events(sidecar)
        await open_dashboard(page, sidecar)
        await paste_list(page, message)
        await expect(page.locator("#result")).to_be_visible()
        for body in malformed_texts + invalid_texts:
            error = (await (await sidecar.http.post("/v1/rerank", data=body)).json())["error"]
            assert ("at line 1 column" in error) == (body in malformed_texts)
            await paste_list(page, body)
            await expect_text(page, "#paste-error", error)
            await expect(page.locator("#result")).to_be_hidden()
        await paste_list(page, message)
        await expect(page.locator("#paste-error")).to_be_hidden()


async def test_view_is_restored_by_a_reload_and_by_its_url(page):
    async with run_sidecar(features=FEATURES) as sidecar:
        await send_sample_events(sidecar, "u3 #&")
        await open_dashboard(page, sidecar)
        await look_up_user(page, "u3 #&")
        await paste_list(page, "loud\nmild\ncalm")
        await page.locator("#hour").fill("1")
        await page.get_by_label("personal").check()
        await page.locator("#lambda").fill("0.8")
        await expect_ranking(page, ["calm", "mild", "loud"])
        await page.locator("#items button").last.click()
        expected = await page.locator("#result").text_content()

        await page.reload()
        second_tab = await page.context.new_page()
        await open_dashboard(second_tab, sidecar)
        await second_tab.goto(page.url)  # only the fragment differs
        for tab in (page, second_tab):
            await expect(tab.locator("#result")).to_have_text(expected)
            await expect(tab.get_by_label("personal")).to_be_checked()
            values = {"listener": "u3 #&", "list": "loud\nmild\ncalm", "hour": "1", "lambda": "0.8"}
            for name, value in values.items():
                await expect(tab.locator(f"#{name}")).to_have_value(value)


async def test_pause_keeps_the_outage_alert_and_a_lookup_replaces_the_whole_view(page):
    async with run_sidecar(features=FEATURES) as sidecar:
        await send_sample_events(sidecar)
        async with serve_application(create_application(sidecar.worker), "127.0.0.1:0") as port:
            await page.goto(f"http://127.0.0.1:{port}/#user=ann&list=calm,loud")
            await expect_text(page, "#profile-title", "The sound of ann")
        await expect_text(page, "#state", "No connection")
        await page.get_by_role("button", name="Pause").click()
        await expect_text(page, "#state", "Paused · No connection")
        await expect_text(page, "#alerts", "Nothing here is live")

        async with serve_application(create_application(sidecar.worker), f"127.0.0.1:{port}"):
            await look_up_user(page, "bob")
            await expect_text(page, "#list-text", "for bob")
            await expect_text(page, "#profile-title", "The sound of bob")
            await expect(page.locator("#alerts")).to_be_empty()
            await expect(page.locator("#state")).to_have_text("Paused")


async def test_names_rules_feedback_and_the_experiment_are_shown(page, tmp_path, monkeypatch):
    (tmp_path / "daypart.toml").write_text(RULES_CONFIG)
    monkeypatch.setenv("DAYPART_CONFIG", str(tmp_path / "daypart.toml"))
    artist = {"artist_id": "a1", "artist_name": "<i>Nina</i>"}
    tracks = [
        {"track_id": f"t{number}", "title": title, "explicit": title == "Rude", **artist}
        for number, title in enumerate(["Disliked", "Played", "Liked", "Rude"])
    ]
    async with run_sidecar(features="none") as sidecar:
        await sidecar.publish_messages("catalog", tracks)
        await sidecar.worker.generation.follower.sync_topics()
        events = [
            build_event("ann", f"t{number}", "2024-03-05T07:50:00Z", type=event_type)
            for number, event_type in enumerate(["dislike", "play", "like"])
        ]
        await sidecar.send("events", events)
        await open_dashboard(page, sidecar)
        await expect_text(page, "#experiment", "“spring” is running: treatment 100% (blend)")
        await look_up_user(page, "ann")
        await paste_list(page, "t0 t1 t2 t3")
        await expect_text(page, "#list-text", "arm “treatment”")
        await expect_text(page, "#likes", "Likes: 1Liked<i>Nina</i>")
        await expect_text(page, "#dislikes", "Dislikes: 1Disliked")
        await expect_text(page, "#recent-tracks", "Played")
        await expect_text(page, "#top-artists", "morning<i>Nina</i>1 play")

        await page.get_by_label("Surface").select_option("family")
        await expect_ranking(page, ["Liked", "Played", "Disliked"])
        await expect(page.locator("#items .rule")).to_have_text(
            ["rule: cooldown", "rule: disliked"]
        )
        await expect_text(page, "#dropped", "this surface excludes explicit tracks.4Rude")
        await page.locator("#items button").last.click()
        await expect_text(page, "#explanation", "The listener disliked it, so it ranks last.")


async def test_recovery_and_lost_events_are_reported(page, monkeypatch):
    async with run_sidecar(features=FEATURES) as sidecar:
        await send_sample_events(sidecar)
        monitor = sidecar.worker.generation.monitor

        async def report_recovery():
            monitor.recovering, monitor.lost_offsets = {0, 1, 2, 3}, 7

        monkeypatch.setattr(monitor, "check_shards", report_recovery)
        await page.goto(f"{sidecar.http.make_url('/')}#user=ann&list=calm,loud")
        await expect_text(page, "#state", "Recovering")
        await expect_text(page, "#alerts", "4 of 4 shards are being restored from Kafka")
        await expect_text(page, "#alerts", "lack up to 7 events")
        await expect_text(page, "#profile-notice", "being restored from Kafka")
        await expect_text(page, "#list-notice", "being restored from Kafka")


async def test_extra_context_is_displayed_and_editable(page):
    async with run_sidecar(features=FEATURES, contexts="time_of_day,activity") as sidecar:
        await send_sample_events(sidecar)
        await sidecar.send(
            "events", [build_event("ann", "calm", 0, context={"activity": "reading"})]
        )
        await open_dashboard(page, sidecar)
        await paste_list(
            page, build_request("ann", timestamp="2024-03-08T23:00:00Z", **{"lambda": 1})
        )
        await expect_ranking(page, ["loud", "mild", "calm"])
        await page.locator("#context").select_option("activity")
        await page.locator("#controls").get_by_label("activity").fill("reading")
        await expect_ranking(page, ["calm", "mild", "loud"])
        await expect_text(page, "figure.current", "reading")


async def test_token_is_prompted_for_and_stored_per_tab(page):
    secret = "sésame-音-123"
    async with run_sidecar(features=FEATURES, http_token=secret) as sidecar:
        await send_sample_events(sidecar)
        await open_dashboard(page, sidecar)
        await expect(page.locator("#token")).to_be_focused()
        for token, selector in (("wrong", "#token-error"), (secret, "figure.night")):
            await expect(page.locator("#main")).to_be_hidden()
            await page.locator("#token").fill(token)
            await page.keyboard.press("Enter")
            await expect(page.locator(selector)).to_be_visible()
        await page.reload()
        await expect(page.locator("figure.night")).to_be_visible()
        assert await page.context.storage_state() == {"cookies": [], "origins": []}
        second_tab = await page.context.new_page()
        await open_dashboard(second_tab, sidecar)
        await expect(second_tab.locator("#token-prompt")).to_be_visible()


async def test_with_no_features_lists_are_still_ranked(page):
    async with run_sidecar(features="none") as sidecar:
        await sidecar.send("events", [build_event("ann", "loud", 1_700_000_000)])
        await open_dashboard(page, sidecar)
        await paste_list(page, build_request("ann"))
        await expect_text(page, "#profile-notice", "names no features")
        await expect_text(page, "#profile-text", "1 event,")
        await expect(page.locator("#items li")).to_have_count(3)


async def test_an_embedding_is_drawn_as_a_line_in_light_and_dark(page):
    vectors = np.random.default_rng(0).normal(size=(3, 128))
    async with run_sidecar(features="audio[128]") as sidecar:
        pairs = zip(["calm", "mild", "loud"], vectors.tolist(), strict=True)
        await sidecar.publish_messages("catalog", [{"track_id": t, "audio": v} for t, v in pairs])
        await sidecar.worker.generation.follower.sync_topics()
        await sidecar.send("events", [build_event("ann", "loud", 0), build_event("bob", "calm", 0)])
        await open_dashboard(page, sidecar)
        await paste_list(page, build_request("ann", timestamp=60, **{"lambda": 1}))
        await expect(page.locator("#items bdi").first).to_have_text("loud")
        await expect_text(page, "#explanation", "Nearest the centroid in audio_")
        points = await page.locator("polyline.centroid").get_attribute("points")
        heights = np.array([point.split(",")[1] for point in points.split()], float)
        assert np.corrcoef(heights, vectors[2])[0, 1] == pytest.approx(-1)

        await expect(page.locator("body")).to_have_css("color", "rgb(29, 35, 48)")
        await page.emulate_media(color_scheme="dark")
        await expect(page.locator("body")).to_have_css("color", "rgb(233, 235, 241)")


async def test_the_demo_shows_a_listener_and_a_list_without_input(page, demo):
    requested_urls, (_, url) = [], demo
    page.on("request", lambda http_request: requested_urls.append(http_request.url))
    await page.emulate_media(reduced_motion="no-preference")
    await page.goto(url)
    await expect_text(page, "#about", "synthetic")
    await expect(page.locator("figcaption b")).to_have_count(4)
    await expect(page.locator("#items li")).to_have_count(10)
    await expect(page.locator("#events b")).to_have_text(re.compile("^[1-9]"))
    await expect_text(page, "#likes", "Likes: 1")
    await page.locator("#lambda").fill("1")
    await expect(page.locator("#items .label")).to_have_text(["dance"] * 10)
    await page.get_by_role("button", name="Pause").click()
    await page.get_by_role("button", name="Next", exact=True).click()
    await expect_text(page, "#list-text", "for u2")
    await page.get_by_role("button", name="Show 40 more").click()
    await expect(page.locator("#items li")).to_have_count(50)

    await page.get_by_text("Paste a list").click()
    await paste_list(page, "t1 t2")
    await expect_text(page, "#list-text", "2 tracks for u2")
    await page.get_by_role("button", name="Use the demo").click()
    await expect_text(page, "#list-text", "200 tracks for u2")
    assert all(requested.startswith(url) for requested in requested_urls)


async def test_on_a_phone_the_explanation_opens_beside_the_selected_track(page, demo):
    await page.set_viewport_size({"width": 390, "height": 700})
    await page.goto(demo[1])
    await page.get_by_role("button", name="Pause").click()
    await page.get_by_role("button", name="Show 40 more").click()
    await page.locator("#items button").nth(2).click()
    await expect(page.locator("#explanation")).to_be_in_viewport(ratio=1)
    row = await page.locator("#items [aria-pressed=true]").bounding_box()
    assert 0 <= row["y"] < (await page.locator("#explanation").bounding_box())["y"] - row["height"]
    assert await fits_viewport(page)
    await page.get_by_role("button", name="Close", exact=True).click()
    await expect(page.locator("#explanation")).to_be_hidden()


async def test_all_text_has_a_contrast_ratio_of_at_least_4_5(page, demo):
    await page.goto(f"{demo[1]}#surface=discover")
    await expect(page.locator("figure.current")).to_be_visible()
    await page.get_by_role("button", name="Pause").click()
    for color_scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=color_scheme)
        assert await page.evaluate(FIND_LOW_CONTRAST) == []


async def test_a_hung_worker_is_reported_before_other_requests_time_out(page, demo):
    process, url = demo
    await page.goto(url)
    await expect_text(page, "#state", "Live")
    process.send_signal(signal.SIGSTOP)
    try:
        await expect(page.locator("#state")).to_have_text("No connection", timeout=12_000)
    finally:
        process.send_signal(signal.SIGCONT)
    await expect_text(page, "#state", "Live")


async def test_real_worker_with_a_token_reports_a_redis_outage_and_recovers(page, services):
    settings = {"features": "energy", "http_token": "secret"}
    with Redis() as redis, Deployment(services | redis.environment, **settings) as deployment:
        worker = deployment.start().wait_until_ready()
        event = build_event("ann", "loud", 1_700_000_000, features={"energy": 0.9})
        deployment.produce("events", [(b"ann", event)])
        await page.goto(f"http://127.0.0.1:{worker.port}/")
        await page.locator("#token").fill("secret")
        await page.keyboard.press("Enter")
        await paste_list(page, build_request("ann"))
        await expect_text(page, "figure.evening", "1 play")

        redis.pause()
        try:
            await expect_text(page, "#state", "Degraded")
            await expect_text(page, "#profile-notice", "be read: Redis is down")
            await expect_text(page, "#list-notice", "Redis is down")
            await expect_ranking(page, ["mild", "calm", "loud"])
            await expect(page.locator("#degraded b")).not_to_have_text("0")
            deployment.produce("events", [(b"ann", event | {"event_id": "second"})])
            await expect(page.locator("#lag b")).to_have_text("1")
        finally:
            redis.resume()
        await expect_text(page, "figure.evening", "2 plays")
        await expect_text(page, "#state", "Live")
        await expect(page.locator("#list-notice")).not_to_contain_text("Redis")
