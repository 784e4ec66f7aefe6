"""Both pages, in Chromium and in Firefox."""

import json
import re
import shlex
import shutil

import pytest
from analysis_helpers import MARKUP, as_json, page_data, write_lines, write_two_systems

from commands import cbsum, read_records, write_records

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

    page.click("#download")
    assert "name" in page.inner_text("#message")
    # These letters are shortcuts anywhere else.
    page.keyboard.type("rater b")
    answers = download(page)
    assert answers.name == "answers-rater-b.json"
    found = as_json(f"human-eval tally {rating.with_suffix('.key.json')} {answers}")
    expected = {"wins": {"newcomer": 2, "veteran": 0}, "ties": 1, "unanswered": 1, "p": 0.5}
    assert found["raters"] == {"rater b": expected}


def test_a_held_key_answers_once_and_starting_over_erases(visit, rating):
    page = visit(rating)
    for _ in range(3):
        page.keyboard.down("a")
    assert page.inner_text("#count") == "1 answered"
    page.once("dialog", lambda dialog: dialog.accept())
    page.click("#restart")
    page.reload()
    assert page.inner_text("#count") == "0 answered"


def rename(page, name):
    page.fill("#rater", name)
    page.keyboard.press("Enter")


def place(page):
    return page.inner_text("#position"), page.inner_text("#count")


@pytest.mark.parametrize(("button", "answered"), [("text=Tie", 1), ("#next", 0)])
def test_space_after_a_click_scrolls_and_does_not_click_again(visit, rating, button, answered):
    page = visit(rating)
    page.set_viewport_size(PHONE)
    page.click(button)
    page.keyboard.press("Space")
    page.wait_for_function("() => scrollY + document.getElementById('article').scrollTop > 0")
    assert place(page) == ("Pair 2 of 4", f"{answered} answered")


def test_each_name_has_its_own_answers(visit, rating, download):
    page = visit(rating)
    rename(page, "rater 1")
    page.keyboard.type("at")
    rename(page, "rater 12")
    assert place(page) == ("Pair 1 of 4", "0 answered")
    assert page.inner_text("#message") == "Kept in this browser: 2 answers under “rater 1”."
    page.keyboard.press("b")
    page.reload()
    assert page.input_value("#rater") == "rater 12"
    for name, expected in ("rater 12", ["B", None]), ("rater 1 ", ["A", "tie"]):
        page.fill("#rater", name)
        found = json.loads(download(page).read_text())
        assert (found["rater"], found["answers"]) == (name.strip(), [*expected, None, None])


def test_answers_that_version_0_1_stored_are_kept(visit, rating):
    page, key = visit(rating), f"cbsum-human-eval-{page_data(rating)['header']['study']}"
    old = json.dumps({"rater": "rater 1 ", "position": 2, "answers": ["A", "B", None, None]})
    page.evaluate("([key, value]) => localStorage.setItem(key, value)", [key, old])
    page.reload()
    assert (*place(page), page.input_value("#rater")) == ("Pair 3 of 4", "2 answered", "rater 1")


def test_the_last_answer_leads_to_an_open_pair(visit, rating):
    page = visit(rating)
    for key in ("a", "ArrowRight", "b", "t"):
        page.keyboard.press(key)
    assert place(page) == ("Pair 2 of 4", "3 answered")
    page.keyboard.press("a")
    assert page.inner_text("#message").startswith("All done")


def test_starting_over_says_how_many_answers_go_and_spares_other_raters(visit, rating):
    page, questions = visit(rating), []
    for name, keys in ("rater 1", "a"), ("rater 2", "bbb"):
        rename(page, name)
        page.keyboard.type(keys)
    page.once("dialog", lambda dialog: (questions.append(dialog.message), dialog.dismiss()))
    page.click("#restart")
    assert questions[0].startswith("Erase 3 answers of “rater 2”?")
    assert page.inner_text("#count") == "3 answered"
    page.once("dialog", lambda dialog: dialog.accept())
    page.click("#restart")
    for name, count in ("rater 2", 0), ("rater 1", 1):
        rename(page, name)
        assert page.inner_text("#count") == f"{count} answered"


def test_a_browser_without_storage_gets_a_warning(visit, rating):
    page = visit(rating)
    assert not page.is_visible("#unsaved")
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new Error('full'); }; }")
    page.keyboard.press("t")
    assert page.is_visible("#unsaved")
    assert page.inner_text("#count") == "1 answered"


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


def test_significant_differences_are_marked(visit, tmp_path):
    test = write_records(tmp_path / "test", [{"article": "a b c", "summary": "a b"}] * 20)
    worse, better = (
        write_lines(tmp_path / "1", *["b"] * 20),
        write_lines(tmp_path / "2", *["a b"] * 20),
    )
    systems = f"base={worse} same={worse} better={better}"
    cbsum(f"report {systems} --articles {test} --output {tmp_path}/page.html").succeeded()
    table = visit(tmp_path / "page.html").locator("table").first
    scores = table.locator("td:nth-child(2) > :first-child").all_inner_texts()
    assert scores == ["66.67", "66.67", "100.00**"]
    assert table.locator(".significant").count() == 3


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
