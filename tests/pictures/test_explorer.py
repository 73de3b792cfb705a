"""The explorer, in headless Chromium."""

import re
import shutil

import jax
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import hodojax as hj
from hodojax.geometry.shape import measure_shape
from hodojax.pictures import explorer
from hodojax.pictures.view import Distances
from tests.references import square_costs, teleport_maze

LOCAL = "file:", "blob:", "data:"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]

pytestmark = pytest.mark.xdist_group("jobs")  # They share the geometry of four points in float64.


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("chromium is not on the path")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a file, or a page's text, offline. Any script error or request fails the test."""
    pages, faults = [], []

    def load(source, width=1400, **options):
        if isinstance(source, str):
            (path := tmp_path / "page.html").write_text(source, "utf-8")
        page = browser.new_page(viewport={"width": width, "height": 700}, offline=True, **options)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda r: r.url.startswith(LOCAL) or faults.append(r))
        page.goto((path if isinstance(source, str) else source).as_uri())
        page.wait_for_selector("body[data-ready]")
        pages.append(page)
        return page

    yield load
    for page in pages:
        page.close()
    assert not faults


def page_of(mdp, goals=None):
    """With the geometry of the square, which spares compiling another."""
    goals = np.arange(mdp.num_states) if goals is None else goals
    solved = hj.hitting_costs(mdp, goals)
    cost, policy = np.asarray(solved.cost), np.asarray(solved.policy)
    shown = Distances("Cost", cost, goals, policy, mdp, mdp.state_names)
    with jax.enable_x64():
        return explorer.explorer_page("Test", [], shown, measure_shape(square_costs(0.8)))


@pytest.fixture(scope="module")
def corridor():
    return page_of(hj.envs.gridworld("....", slip=0.2).replace(state_names=["a", "b", "東京", "d"]))


def at(page, across):
    return {"x": page.locator("#map").bounding_box()["width"] * across, "y": middle(page)}


def middle(page):
    return page.locator("#map").bounding_box()["height"] / 2


def test_a_click_chooses_the_goal_which_a_reload_keeps(show, corridor):
    page = show(corridor)
    before = page.locator("#map").screenshot()
    page.click("#map", position=at(page, 0.4), button="right")
    expect(page.locator("#heading")).to_have_text("Cost to d (state 3)")
    page.click("#map", position=at(page, 0.2))
    page.hover("#map", position=at(page, 0.6))
    expect(page.locator("#readout")).to_have_text("東京 (state 2): cost 2.5, action 3 (left)")
    assert page.locator("#map").screenshot() != before
    page.reload()
    expect(page.locator("#heading")).to_have_text("Cost to a (state 0)", timeout=20_000)


def test_the_keyboard_reads_and_chooses(show, corridor):
    page = show(corridor)
    page.press("#map", "ArrowLeft")
    expect(page.locator("#readout")).to_contain_text("(state 2): cost 1.25, action 1 (right)")
    page.press("#map", "Enter")
    for typed, goal in [("", "2"), ("nowhere", "2"), ("4", "2"), ("1.5", "2"), ("B", "1")]:
        page.fill("#goal", typed)
        page.press("#goal", "Enter")
        expect(page.locator("#goal")).to_have_value(goal)
        expect(page.locator("#refusal")).to_have_text(
            re.compile("is no state" if goal == "2" else "^$")
        )
    expect(page.locator("#heading")).to_have_text("Cost to b (state 1)")


def test_a_finger_reads_before_it_chooses_on_a_small_screen(show, corridor):
    page = show(corridor, 400, has_touch=True)
    page.tap("#map", position=at(page, 0.2))
    expect(page.locator("#readout")).to_contain_text("a (state 0): cost 3.75")
    expect(page.locator("#heading")).to_have_text("Cost to d (state 3)")
    page.tap("#map", position=at(page, 0.2))
    expect(page.locator("#heading")).to_have_text("Cost to a (state 0)")
    page.locator("#save-embedding").scroll_into_view_if_needed()
    expect(page.locator("#readout")).to_be_in_viewport(ratio=1)


def test_pictures_are_saved_and_a_clicked_dot_keeps_no_ring(show, corridor):
    page = show(corridor)
    for button in ("#save-map", "#save-embedding"):
        with page.expect_download() as saved:
            page.click(button)
        assert saved.value.path().read_bytes().startswith(b"\x89PNG")
    dot = page.locator("#embedding .point").nth(1)
    dot.hover(force=True)
    expect(page.locator("#readout")).to_contain_text("state 1")
    dot.click(force=True, button="right")
    expect(page.locator("#heading")).to_have_text("Cost to d (state 3)")
    dot.click(force=True)
    expect(page.locator("#heading")).to_have_text("Cost to b (state 1)")
    page.hover("#title")
    expect(page.locator("#embedding .point")).to_have_count(4 + 1)


def test_a_map_of_100_000_states_zooms_to_its_cells(show):
    page = show(page_of(hj.envs.gridworld(np.zeros((320, 320))), np.array([0, 102_399])))
    for _ in range(6):
        page.click("#zoom-in")
    page.hover("#map", position=at(page, 0.5))
    expect(page.locator("#readout")).to_contain_text("state 642: cost 4,")


@pytest.mark.slow
def test_an_undertrained_run_shows_where_it_is_wrong(hodojax, show, tmp_path):
    (tmp_path / "row.txt").write_text("....")
    assert hodojax("learn", "row.txt", "--slip", "0.2", "--steps", "2000")[0] == 0
    page, saved = show(tmp_path / "hodojax-out/learn.html"), np.load("hodojax-out/learned.npz")
    page.select_option("#layer", "Error")
    page.hover("#map", position=at(page, 0.2))
    expect(page.locator("#readout")).to_contain_text("exact cost 3.75")
    error = float(re.search(r"error (\S+)%", page.inner_text("#readout"))[1])
    assert error == pytest.approx(100 * (saved["cost"][3, 0] / 3.75 - 1), abs=0.1)
    assert abs(error) > 1


def test_a_scores_page_has_its_verdict_and_errors(show, x64):
    maze = teleport_maze()
    goals = maze.locate([(1, 1), (7, 1), (5, 10), (7, 10)])
    lucky, exact = (hj.hitting_costs(maze, goals, kind=k).cost for k in ("luckiest", "expected"))
    page = show(hj.score(lucky, exact, maze).explorer())
    expect(page.locator("#verdict")).to_contain_text("nearest to the luckiest distance")
    page.select_option("#layer", "Error")
    assert float(page.inner_text("#least")) < -50


def test_bisim_lists_the_nearest_states(show):
    found = hj.jobs.bisim("eight-states")
    page = show(found.explorer())
    expect(page.locator("#nearest li").first).to_have_text("state 3: 0")
    expect(page.locator("#nearest-title")).to_have_text("Nearest to state 7")


def test_names_stay_text_and_a_dot_leads_to_its_state(hodojax, show, tmp_path):
    names = ["</script><b>", "<img src=x>", "$data", "&amp;"]
    rows = [",".join([n, *map(str, row)]) for n, row in zip(names, square_costs(0.8), strict=True)]
    (tmp_path / "<i>.csv").write_text("\n".join(rows))
    assert hodojax("analyze", "<i>.csv")[0] == 0
    page = show(tmp_path / "hodojax-out/explorer.html")
    expect(page.locator("#title")).to_contain_text("<i>.csv")
    for state, name in enumerate(names):
        page.locator("#embedding .point").nth(state).hover(force=True)
        expect(page.locator("#readout")).to_contain_text(f"{name} (state {state})")
    assert page.locator("main b, main img, h1 i").count() == 0


def test_the_chance_stands_beside_the_cost_given_arrival(hodojax, show, tmp_path):
    assert hodojax("analyze", "FrozenLake-v1")[0] == 0
    page = show(tmp_path / "hodojax-out/explorer.html")
    expect(page.locator("#heading")).to_have_text("Cost given arrival to state 15")
    corner = page.locator("#map").bounding_box()["width"] / 2 - 0.6 * middle(page)
    page.hover("#map", position={"x": corner, "y": 0.4 * middle(page)})
    expect(page.locator("#readout")).to_contain_text(re.compile(r"state 0: .* 0\.8235, height"))
    expect(page.locator("#readout")).to_contain_text("expected cost infinite")
    expect(page.locator("#view")).to_contain_text("K = ")
    before = page.locator("#map").screenshot()
    page.select_option("#layer", "Height")
    expect(page.locator("#heading")).to_contain_text("of the asymmetry")
    assert page.locator("#map").screenshot() != before


def test_a_page_too_large_keeps_a_sample_of_the_goals(x64, monkeypatch):
    matrix = np.random.default_rng(0).random((300, 300))
    matrix[:4, :4] = square_costs(0.8)
    shown = Distances("Cost", matrix, np.arange(300))
    shape = measure_shape(square_costs(0.8))
    limit = len(explorer.explorer_page("", [], shown, shape).encode()) - 200_000
    monkeypatch.setattr(explorer, "_MOST_BYTES", limit)
    assert limit - 20_000 < len(explorer.explorer_page("", [], shown, shape).encode()) <= limit
