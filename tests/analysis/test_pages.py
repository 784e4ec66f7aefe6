"""Both pages, in Chromium and in Firefox."""

import json
import random
import re
import shlex
import shutil
from pathlib import Path

import pytest
from analysis_helpers import MARKUP, as_json, page_data, write_lines, write_two_systems

from commands import cbsum, read_records, write_records
from fairseq_cbsum.checkpoints.metadata import NEWS_MODEL

playwright = pytest.importorskip("playwright.sync_api", reason="needs the package playwright")
PROGRAMS = {"chromium": ("chromium", "chromium-browser"), "firefox": ("firefox-esr", "firefox")}
PHONE = {"width": 360, "height": 640}


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture
def download(browser, downloads):
    """Presses the button, and gives the file."""

    def press(page):
        if browser.browser_type.name == "chromium":
            with page.expect_download() as event:
                page.click("#download")
            event.value.save_as(path := downloads / "saved" / event.value.suggested_filename)
            return path
        # Playwright does not hear of Firefox's downloads.
        before = {*downloads.iterdir()}
        page.click("#download")
        while not (new := [x for x in {*downloads.glob("*.json")} - before if x.stat().st_size]):
            page.wait_for_timeout(100)
        return new[0]

    return press


@pytest.fixture(scope="module", params=PROGRAMS)
def browser(request, downloads):
    name = request.param
    if not (path := next(filter(None, map(shutil.which, PROGRAMS[name])), None)):
        pytest.skip(f"needs the browser: apt install {PROGRAMS[name][0]}")
    with playwright.sync_playwright() as driver:
        # This channel drives the stock Firefox, and not Playwright's own build.
        channel = "moz-firefox" if name == "firefox" else None
        browser = getattr(driver, name).launch(
            executable_path=path, channel=channel, downloads_path=downloads, timeout=0
        )
        try:
            browser.new_context().close()
        except playwright.Error as error:
            if "unknown command" not in error.message:
                raise
            pytest.skip(f"this Playwright needs a newer {name}; 1.62 drives Firefox 153")
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a file in a new tab. No tab may ask for anything else, log an error, or run MARKUP."""
    context = browser.new_context(
        offline=True, viewport={"width": 1280, "height": 800}, has_touch=True
    )
    context.set_default_timeout(300_000)
    opened, requests, errors = set(), set(), []
    context.on("request", lambda request: requests.add(request.url.partition("#")[0]))
    context.on("weberror", lambda error: errors.append(error.error))
    context.on("console", lambda message: errors.append(message.text))

    def open_tab(path):
        opened.add(path.as_uri())
        page = context.new_page()
        page.goto(path.as_uri())
        return page

    yield open_tab
    assert not any(page.evaluate("window.ran || document.images.length") for page in context.pages)
    context.close()
    assert (requests - opened, errors) == (set(), [])


@pytest.fixture(scope="module")
def rating(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rating")
    arguments = write_two_systems(folder, 4, article=f"{MARKUP} {'long' * 80} {{}}")
    cbsum(f"human-eval make {arguments} --output {folder}/page.html").succeeded()
    return folder / "page.html"


@pytest.fixture(scope="module")
def report(trained, corpus, tmp_path_factory):
    """The references stand in for a model's summaries. One example is markup, and one is blank."""
    folder = tmp_path_factory.mktemp("report")
    records = read_records(corpus / "test.jsonl")[:2]
    records.append({"id": MARKUP, "article": f"{MARKUP} {'word ' * 300}", "summary": MARKUP})
    records.append({"id": "blank", "article": "", "summary": ""})
    test = write_records(folder / "test.jsonl", records)
    log = write_lines(
        folder / "log",
        *(f"epoch 001: {i} / 9 loss={9 - i}, num_updates={i}, wall=1" for i in (1, 2, 3)),
        "epoch 001 | valid on 'valid' subset | loss 7.5 | num_updates 3 | best_loss 7.5",
    )
    name = shlex.quote("<img/><script>")
    cbsum(
        f"report pg={test} {name}={test} --model pg={trained} --log {name}={log} --articles {test} "
        f"--title {shlex.quote('</title>' + MARKUP)} --output {folder}/report.html"
    ).succeeded()
    return folder / "report.html"


def strengths(page, selector):
    """The opacity of each element's background."""
    styles = page.locator(selector).evaluate_all("all => all.map(x => x.style.background)")
    return [float(re.search(r"/ ([\d.]+)", style)[1]) if style else 0.0 for style in styles]


def test_rating_by_keyboard_survives_a_reload_and_downloads(visit, rating, download):
    page, pairs = visit(rating), page_data(rating)["pairs"]
    assert MARKUP in page.inner_text("#article")
    page.focus("#rater")
    # These letters are shortcuts anywhere else.
    page.keyboard.type("rater b\n")
    for _ in range(2):
        page.keyboard.press("a" if page.inner_text("#summary-A .text")[0] == "x" else "b")
    page.reload()
    assert page.inner_text("#position") == "Pair 3 of 4"
    assert page.inner_text("#summary-B .text") == pairs[2]["B"]
    page.click("text=Tie")
    page.keyboard.press("ArrowLeft")
    assert page.get_attribute("[aria-pressed=true]", "data-answer") == "tie"
    page.keyboard.press("n")
    assert page.inner_text("#position") == "Pair 4 of 4"

    answers = download(page)
    assert answers.name == "answers-rater-b.json"
    found = as_json(f"human-eval tally {rating.with_suffix('.key.json')} {answers}")
    expected = {"wins": {"newcomer": 2, "veteran": 0}, "ties": 1, "unanswered": 1, "p": 0.5}
    assert found["raters"] == {"rater b": expected}


def test_a_held_key_answers_once(visit, rating):
    page = visit(rating)
    rename(page, "rater 1")
    for _ in range(3):
        page.keyboard.down("a")
    assert page.inner_text("#count") == "1 answered"


def rename(page, name):
    page.fill("#rater", name)
    page.keyboard.press("Enter")


def place(page):
    return page.inner_text("#position"), page.inner_text("#count")


@pytest.mark.parametrize(("button", "answered"), [("text=Tie", 1), ("#next", 0)])
def test_space_after_a_click_scrolls_and_does_not_click_again(visit, rating, button, answered):
    page = visit(rating)
    rename(page, "rater 1")
    page.set_viewport_size(PHONE)
    page.click(button)
    page.keyboard.press("Space")
    page.wait_for_function("() => scrollY + document.getElementById('article').scrollTop > 0")
    assert place(page) == ("Pair 2 of 4", f"{answered} answered")


def start(page, name, keys=""):
    page.click("#restart")
    rename(page, name)
    page.keyboard.type(keys)


def sheet(page, download):
    """The downloaded name, and its answers with "-" for none."""
    found = json.loads(download(page).read_text())
    return found["rater"], "".join((answer or "-")[0].lower() for answer in found["answers"])


def offered(page):
    """Whose answers the browser holds, and how many."""
    page.click("#restart")
    found = re.findall(r"“(.*?)” \((\d+)", page.inner_text("#raters"))
    return {name: int(count) for name, count in found}


@pytest.mark.parametrize("vote", [lambda x: x.keyboard.press("b"), lambda x: x.click("text=Tie")])
def test_the_name_is_asked_for_before_the_first_vote(visit, rating, download, vote):
    page = visit(rating)
    vote(page)
    assert place(page) == ("Pair 1 of 4", "0 answered")
    assert "name" in page.inner_text("#message")
    page.keyboard.type("rater 1\nat")
    page.click("#restart")
    page.focus("#article")
    vote(page)
    rename(page, "Rater 1 ")
    assert sheet(page, download) == ("rater 1", "at--")


def test_each_tab_keeps_its_rater(visit, rating, download):
    one, other = visit(rating), visit(rating)
    for page, name, key in (one, "rater 1", "a"), (other, "rater 2", "b"):
        rename(page, name)
        page.keyboard.press(key)
    for page in one, other:
        page.reload()
        page.keyboard.press("t")
    assert sheet(one, download) == ("rater 1", "at--")
    assert sheet(other, download) == ("rater 2", "bt--")
    third = visit(rating)
    assert third.input_value("#rater") == ""
    third.click("text=Go on as “rater 2” (2 answers)")
    assert place(third) == ("Pair 3 of 4", "2 answered")
    rename(third, "rater two")
    playwright.expect(other.locator("#rater")).to_have_value("rater two")


def test_renaming_keeps_the_answers_and_makes_no_second_rater(visit, rating, download):
    page = visit(rating)
    rename(page, "ratre")
    page.keyboard.type("ab")
    first = download(page)
    page.fill("#rater", "rater")
    assert sheet(page, download) == ("rater", "ab--")
    tally = f"human-eval tally {rating.with_suffix('.key.json')} {download(page)} {first}"
    assert "both from 'ratre'" in cbsum(tally).refusal()
    rename(page, "")
    page.reload()
    assert (page.input_value("#rater"), offered(page)) == ("rater", {"rater": 2})


def test_a_new_rater_or_a_name_that_has_answers_loses_none(visit, rating, download):
    page = visit(rating)
    start(page, "rater 1", "a")
    start(page, "rater 2", "bbb")
    page.fill("#rater", "rater 1")
    # This click leaves the field, and so opens a pair that nobody has read.
    page.click("text=Tie")
    assert sheet(page, download) == ("rater 1", "a---")
    # Whoever has only met a namesake's answers does not carry them off.
    rename(page, "rater 3")
    page.click("#download")
    assert "no answers" in page.inner_text("#message")
    assert offered(page) == {"rater 1": 1, "rater 2": 3}


def test_no_order_of_steps_loses_an_answer(visit, rating):
    rng, tabs, votes = random.Random(1), [visit(rating), visit(rating)], 0
    for _ in range(40):
        page, step = rng.choice(tabs), rng.choice(["name", "name", "vote", "vote", "new", "reload"])
        if step == "name":
            rename(page, rng.choice(["x", "X", "y", "z", ""]))
        elif step == "new":
            page.click("#restart")
        elif step == "reload":
            page.reload()
        elif page.input_value("#rater") and page.is_enabled("#open"):
            page.focus("#article")
            page.keyboard.type("nt")
            votes += 1
        # A tab hears of another's step a moment later.
        state = page.evaluate("JSON.stringify(Object.entries(localStorage).sort())")
        for tab in tabs:
            tab.wait_for_function(
                "state => JSON.stringify(Object.entries(localStorage).sort()) === state", arg=state
            )
    assert sum(offered(tabs[0]).values()) == votes > 4


def store_as_version_0_1(page, rating, **stored):
    key = f"cbsum-human-eval-{page_data(rating)['header']['study']}"
    script = "([key, value]) => { localStorage.setItem(key, value); sessionStorage.clear(); }"
    page.evaluate(script, [key, json.dumps({"position": 2, **stored})])
    page.reload()


def test_answers_that_version_0_1_stored_are_kept(visit, rating, download):
    page = visit(rating)
    store_as_version_0_1(page, rating, rater="rater 1 ", answers=["A", "B", None, None])
    assert (*place(page), page.input_value("#rater")) == ("Pair 3 of 4", "2 answered", "rater 1")
    page.keyboard.press("t")
    page.reload()
    assert sheet(page, download) == ("rater 1", "abt-")


def test_version_0_1s_answers_without_a_name_join_nobody_elses(visit, rating, download):
    page = visit(rating)
    sheets = [["rater 1", ["A", None, None, None]], ["", ["B", "tie", None, None]]]
    store_as_version_0_1(page, rating, rater="", sheets=sheets)
    rename(page, "rater 1")
    assert sheet(page, download) == ("rater 1", "a---")
    page.click("#restart")
    page.click("text=2 answers without a name")
    rename(page, "rater 2")
    assert sheet(page, download) == ("rater 2", "bt--")
    assert offered(page) == {"rater 1": 1, "rater 2": 2}


def test_the_summaries_are_in_view_beside_many_references(visit, tmp_path):
    text = "The council has voted to open the station again next spring. " * 4
    test = write_records(tmp_path / "test.jsonl", [{"article": text * 20, "summary": [text] * 10}])
    one, other = (write_lines(tmp_path / name, text) for name in "xy")
    files = f"--articles {test} --reference-lists references --output {tmp_path}/p.html"
    cbsum(f"human-eval make {one} {other} {files}").succeeded()
    page = visit(tmp_path / "p.html")
    assert page.locator("#references h3").count() == 10
    rename(page, "rater 1")
    for size in {"width": 1280, "height": 720}, {"width": 900, "height": 600}, PHONE:
        page.set_viewport_size(size)
        buttons = page.locator("#choices").bounding_box()
        assert buttons["y"] + buttons["height"] <= size["height"] + 1
        for side in "AB":
            box = page.locator(f"#summary-{side} p").first.bounding_box()
            assert 0 < box["y"] < box["y"] + box["height"] < buttons["y"]


def test_the_last_answer_leads_to_an_open_pair(visit, rating):
    page = visit(rating)
    rename(page, "rater 1")
    for key in ("a", "ArrowRight", "b", "t"):
        page.keyboard.press(key)
    assert place(page) == ("Pair 2 of 4", "3 answered")
    page.keyboard.press("a")
    assert page.inner_text("#message").startswith("All done")


def test_a_browser_without_storage_gets_a_warning(visit, rating):
    page = visit(rating)
    start(page, "rater 1", "a")
    assert not page.is_visible("#unsaved")
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full'); }; }")
    page.keyboard.press("t")
    assert page.is_visible("#unsaved")
    rename(page, "rater 2")
    assert offered(page) == {"rater 2": 2}


def test_pointing_at_a_word_lights_up_its_attention_or_the_coverage(visit, report):
    page, (system, _) = visit(report), page_data(report)["examples"][0]["systems"]
    weights = [
        [dict(step["attention"]).get(i, 0) / 10_000 for i in range(len(system["read"]))]
        for step in system["steps"]
    ]
    spans = "#article span:not(.unread)"
    assert not any(strengths(page, spans))
    page.locator(".word").nth(3).hover()
    assert strengths(page, spans) == pytest.approx([0.8 * a**0.5 for a in weights[3]], abs=0.011)
    shown = re.search(r"p_gen ([\d.]+)", page.inner_text("#readout"))[1]
    assert float(shown) == pytest.approx(system["steps"][3]["pGen"], abs=0.006)
    page.keyboard.press("c")
    before = [0.6 * min(sum(column), 1) ** 0.5 for column in zip(*weights[:3], strict=True)]
    assert strengths(page, spans) == pytest.approx(before, abs=0.011)

    colours = page.locator(".word").evaluate_all("all => all.map(x => x.style.background)")
    for colour, step in zip(colours, system["steps"], strict=True):
        assert abs(step["pGen"] - 0.5) < 0.02 or ("copied" in colour) == (step["pGen"] < 0.5)
    assert page.locator(".recalled p").all_inner_texts() == system["recalled"].split("\n")


def test_the_keyboard_moves_through_words_and_examples(visit, report):
    page, examples = visit(report), page_data(report)["examples"]
    page.keyboard.press("ArrowRight")
    page.focus(".system .text")
    for key in ("ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    assert page.inner_text(".word.current") == examples[1]["systems"][0]["sentences"][0][1]
    page.keyboard.press("Escape")
    assert page.locator(".word.current").count() == 0


def test_back_shows_the_example_that_is_named(visit, report):
    page, examples = visit(report), page_data(report)["examples"]

    def expect(number):
        reference = page.locator("#summaries > :last-child .text")
        playwright.expect(reference).to_contain_text(examples[number]["references"][0][:30])
        assert page.input_value("#chooser") == f"{number + 1} of 4: {examples[number]['id']}"

    page.click("#to-examples")
    page.select_option("#chooser", index=2)
    page.click("#previous")
    expect(1)
    for step, number in (-1, 2), (-1, 0), (1, 2):
        page.evaluate("step => history.go(step)", step)
        expect(number)
    page.reload()
    expect(2)


@pytest.mark.parametrize("size", [PHONE, {"width": 1280, "height": 300}], ids=["narrow", "low"])
def test_the_word_that_the_keyboard_reaches_is_visible(visit, report, size):
    page = visit(report)
    page.set_viewport_size(size)
    page.focus(".system .text")
    is_on_top = """word => {
        const box = word.getClientRects()[0];
        return document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2) === word;
    }"""
    # The word starts above the window, under the article, and below the window.
    for top in (-50, 60, 2000):
        page.eval_on_selector(
            ".word", "(x, top) => scrollBy(0, x.getBoundingClientRect().top - top)", top
        )
        page.keyboard.press("ArrowRight")
        assert page.eval_on_selector(".word.current", is_on_top)


def test_a_significant_difference_shows_its_direction(visit, tmp_path):
    test = write_records(tmp_path / "test", [{"article": "a b c", "summary": "a b"}] * 20)
    texts = {"base": "b", "same": "b", "good": "a b", "bad": "x x x x x x"}
    systems = " ".join(f"{x}={write_lines(tmp_path / x, *[texts[x]] * 20)}" for x in texts)
    cbsum(f"report {systems} --articles {test} --output {tmp_path}/page.html").succeeded()
    tables = visit(tmp_path / "page.html").locator("table")
    scores = tables.first.locator("td:nth-child(2) > :first-child")
    assert scores.all_inner_texts() == ["66.67", "66.67", "100.00**", "0.00**"]
    colours = scores.evaluate_all("all => all.map(x => getComputedStyle(x).color)")
    assert len(set(colours)) == 3
    verdicts = [
        [
            " ".join(re.findall("[▲▼].*", x))
            for x in table.locator("td:nth-child(2)").all_inner_texts()
        ]
        for table in tables.all()
    ]
    assert verdicts == [
        ["", "", "▲ better", "▼ worse"],
        ["", "", "", "▲ worse"],
        ["", "", "", "▲ higher"],
    ]


def test_the_keyboard_reaches_every_column_in_a_narrow_window(visit, tmp_path):
    cbsum(f"report {write_two_systems(tmp_path, 2)} --output {tmp_path}/page.html").succeeded()
    page = visit(tmp_path / "page.html")
    page.set_viewport_size(PHONE)
    page.focus("#to-examples")
    for table in page.locator("table").all():
        page.keyboard.press("Tab")
        for _ in range(20):
            page.keyboard.press("ArrowRight")
        last = table.locator("thead th").last.element_handle()
        is_in_view = "x => x.getBoundingClientRect().right <= innerWidth"
        page.wait_for_function(is_in_view, arg=last, timeout=20_000)
    assert page.input_value("#chooser").startswith("1 of")


@pytest.mark.parametrize(
    ("updates", "told"),
    [
        (range(1, 801), ["mean 1.5 of updates 1 to 2", "mean 799.5 of updates 799 to 800"]),
        ((100, 200), ["mean 100 up to 100", "mean 200 of updates 101 to 200"]),
    ],
)
def test_a_mean_is_called_a_mean(visit, tmp_path, updates, told):
    figures = [*zip(updates, updates, strict=True), (900, "nan")]
    lines = (f"epoch 001: {i} / 900 loss={loss}, num_updates={i}, wall=1" for i, loss in figures)
    log = write_lines(tmp_path / "log", *lines)
    test = write_records(tmp_path / "test", [{"article": "a b c", "summary": "a b"}])
    system = write_lines(tmp_path / "out", "a")
    cbsum(f"report {system} --log x={log} --articles {test} --output {tmp_path}/p.html").succeeded()
    page = visit(tmp_path / "p.html")
    page.wait_for_selector("#charts polyline", state="attached")
    for key, expected in zip(("Home", "End"), told, strict=True):
        page.press("#charts svg", key)
        assert page.inner_text("#charts p") == f"x, training: {expected}"
    assert "NaN or infinite figures: 1" in page.inner_text("#legend")


def test_whole_sentences_are_shown_as_taken_with_the_selectors_scores(visit, tmp_path):
    from fairseq_cbsum import Summarizer

    news = (Path(__file__).parents[2] / "examples" / "article.txt").read_text(encoding="utf-8")
    filler = " ".join(f"Stall {i} at the market sold {i + 2} 🍎 that day." for i in range(40))
    article = f"{filler}\n\n{news}"
    (summary,) = Summarizer.from_pretrained().summaries(article, num_sentences=3)
    assert len(article[: summary.spans[-1][0]].split()) > 200, "the decoder would not read so far"
    test = write_records(tmp_path / "test.jsonl", [{"article": article, "summary": "Trains."}])
    system = write_lines(tmp_path / "out", summary.text)
    files = f"--articles {test} --output {tmp_path}/p.html"
    cbsum(f"report {system} --model {NEWS_MODEL} {files}").succeeded()
    page = visit(tmp_path / "p.html")
    assert not re.search("generated|p_gen|cut off|coverage", page.inner_text("#examples"))
    assert page.inner_text("#article").split() == article.split()
    assert page.locator("#article .taken").all_inner_texts() == summary.sentences
    assert page.locator(".system .word").all_inner_texts() == summary.sentences
    labels = [x.split(", ") for x in page.locator(".system .score").all_inner_texts()]
    assert {label for label, _ in labels} == {"taken"}
    assert [float(x) for _, x in labels] == pytest.approx(summary.scores, abs=0.006)
    for sentence in summary.sentences:
        page.press(".system .text", "ArrowRight")
        assert page.inner_text("#article .current") == sentence
        playwright.expect(page.locator("#article .current")).to_be_in_viewport()


def test_markup_in_the_report_stays_text(visit, report):
    page = visit(report)
    assert page.inner_text("h1") == f"</title>{MARKUP}"
    assert page.locator("tbody th").all_inner_texts()[:2] == ["pg", "<img/><script>"]
    page.select_option("#chooser", index=2)
    assert MARKUP.replace(" ", "") in page.inner_text("#article").replace(" ", "")
    assert MARKUP in page.locator(".system .text").nth(1).inner_text().replace("\n", " ")
    assert "cut off" in page.inner_text("#reader")
    page.click("#next")
    assert page.inner_text("#article").strip() == ""


def test_a_chart_tells_its_figures(visit, report):
    page = visit(report)
    assert page.locator("#charts h3").all_inner_texts() == ["loss"]
    page.locator("#charts circle").first.hover(force=True)
    assert page.inner_text("#charts p") == "<img/><script>, valid: 7.5 at 3"


def test_a_chart_tells_its_figures_by_keyboard_and_by_touch(browser, visit, report):
    page = visit(report)
    page.focus("#to-examples")
    for _ in range(page.locator("table").count() + 1):
        page.keyboard.press("Tab")
    told = []
    for key in ("ArrowRight", "End", "ArrowDown", "ArrowUp", "Home"):
        page.keyboard.press(key)
        told.append(page.inner_text("#charts p").partition(", ")[2])
    training = [f"training: {9 - update} at {update}" for update in (1, 2, 3)]
    assert told == [*training[1:], "valid: 7.5 at 3", training[2], training[0]]
    assert page.input_value("#chooser").startswith("1 of")
    dot = page.locator("#charts circle").first
    if browser.browser_type.name == "chromium":
        dot.tap(force=True)
    else:
        # Playwright cannot touch in Firefox, so the page gets the event that a finger causes.
        box = dot.bounding_box()
        touch = {"pointerType": "touch", "clientX": box["x"], "clientY": box["y"]}
        dot.dispatch_event("pointerdown", touch)
    assert page.inner_text("#charts p").endswith("valid: 7.5 at 3")


def test_a_charts_labels_keep_their_size_in_a_narrow_window(visit, report):
    page = visit(report)
    for width in (1280, 600, 280):
        page.set_viewport_size({"width": width, "height": 800})
        page.wait_for_function(
            """() => {
            const plot = document.querySelector("#charts svg").getBoundingClientRect();
            const labels = [...document.querySelectorAll("#charts text")];
            const boxes = labels.map((label) => label.getBoundingClientRect());
            return boxes.length && boxes.every((x) => x.height >= 13 && x.right <= plot.right);
        }""",
            timeout=60_000,
        )


@pytest.mark.parametrize("name", ["rating", "report"])
def test_a_page_fits_a_phone_and_a_desktop(visit, request, name):
    page = visit(request.getfixturevalue(name))
    for width in (360, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("#article").bounding_box()["width"] > 280
