import base64
import concurrent.futures
import dataclasses
import re

import matplotlib
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.report.made_up import TITLES, made_up
from uq_jax.evaluation.results import Pair, decide
from uq_jax.report import drawings, panels, tables
from uq_jax.report.wording import Cell, percentage

ALONE = {"a": "Alone"}


def names(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*.*")}


def test_a_rerun_leaves_none_of_its_old_files_and_all_of_the_users(tmp_path):
    results = made_up(settings={"num_bins": 15, "unset": None})
    results.save(tmp_path)
    results.save_figures(tmp_path / "figures/paper")
    page, before = (tmp_path / "report.html").read_text(), names(tmp_path)
    own = {"figures/mine.png", "figures/paper/mine.pdf", "notes.csv"}
    for name in own:
        (tmp_path / name).write_text(name)

    made_up(ALONE).save(tmp_path)

    drawn = {"figures/differences.png", "figures/differences.pdf", "figures/paper/differences.pdf"}
    assert drawn <= before and names(tmp_path) == before - drawn | own
    assert "num_bins = 15" in page and "unset" not in page


def test_the_files_of_an_earlier_release_are_known_by_its_page(tmp_path):
    made_up(ALONE).save(tmp_path)
    (tmp_path / "figures/paper").mkdir(parents=True)
    old = {
        "figures/ranking.png",
        "figures/ranking.pdf",
        "figures/paper/ranking.pdf",
        "equal_cost.csv",
    }
    for name in (*old, "figures/mine.png"):
        (tmp_path / name).write_text(name)
    picture = base64.b64encode(b"figures/ranking.png").decode()
    page = f'<p class="finding"></p><img src="data:image/png;base64,{picture}">'
    (tmp_path / "report.html").write_text(page)

    made_up(ALONE).save(tmp_path)

    assert not old & names(tmp_path) and "figures/mine.png" in names(tmp_path)


@pytest.mark.slow
def test_threads_that_save_at_once_get_the_files_that_each_would_alone(tmp_path):
    def save(folder, width):
        if width is None:
            made_up().save(folder)
        else:
            made_up().save_figures(folder / "figures", width)
        return (folder / "figures/differences.pdf").read_bytes()

    widths, styles = [None, 3.25, 6.75], dict(matplotlib.rcParams)
    alone = [save(tmp_path / str(width), width) for width in widths]
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        together = list(pool.map(save, [tmp_path / str(i) for i in range(6)], widths * 2))

    assert together == alone * 2 and not any(b"/Type3" in pdf for pdf in together)
    assert dict(matplotlib.rcParams) == styles


@pytest.mark.parametrize("focus", [None, "c"])
def test_a_forest_has_the_deciding_intervals_against_the_best_or_the_focus(focus):
    results = made_up().with_focus(focus) if focus else made_up()
    baseline, rows = focus or "a", [tables.row(results, name) for name in TITLES]

    (ax,) = drawings.forest(results, rows, ["nll"]).figure.axes

    marks = {line.get_ydata()[0]: line for line in ax.lines if line.get_marker() == "o"}
    assert len(marks) == 2 and ax.xaxis_inverted()
    for place, name in enumerate(TITLES):
        if name != baseline:
            value, lower, upper = decide(results, Pair(name, baseline, "nll")).difference
            assert list(marks[place].get_xdata()) == [lower, value, upper]
            is_hollow = marks[place].get_markerfacecolor() == "white"
            assert is_hollow == ({name, baseline} == {"a", "b"})


@given(st.lists(st.text("ab1_ é模", min_size=1), min_size=2, max_size=6, unique=True))
def test_a_model_has_its_colour_whatever_stands_beside_it(models):
    together = panels.method_styles(models)
    for name in models:
        assert together[name]["color"] == panels.method_styles([name])[name]["color"]
        assert matplotlib.colors.is_color_like(together[name]["color"])


@given(st.lists(st.integers(1, 40), min_size=1, max_size=30))
def test_a_wide_table_is_split_and_loses_no_column(widths):
    row = [Cell("name"), *(Cell("9" * width) for width in widths)]
    parts = tables.Table([Cell("")] * len(row), [row]).parts()

    assert [cell for part in parts for cell in part.rows[0][1:]] == row[1:]
    assert all(part.rows[0][0] == row[0] for part in parts)
    assert all(sum(len(cell.text) + 2 for cell in part.rows[0]) <= 140 for part in parts)


@pytest.mark.parametrize(("rows", "columns"), [(1, 12), (2, 3), (8, 4)])
def test_no_grid_is_taller_than_a_page_at_the_width_of_a_column(rows, columns):
    token = panels.PAPER_WIDTH.set(3.25)
    figure, _ = panels.panels(rows, columns)
    panels.PAPER_WIDTH.reset(token)
    assert figure.get_figwidth() == 3.25 and figure.get_figheight() < 9


@pytest.mark.parametrize(
    ("share", "text"), [(0.29, "29%"), (0.026, "2.6%"), (0.99564, "99.56%"), (0, "0%"), (1, "100%")]
)
def test_a_percentage_keeps_two_digits_of_what_is_rare(share, text):
    assert percentage(share) == text


def test_a_title_stays_text_on_the_page():
    results = dataclasses.replace(made_up(), titles={"a": "<script>$x$"})
    assert not re.search("<script", results._repr_html_()) and "<script>$x$" in repr(results)
