import json
import re

import pytest
from matplotlib import pyplot

from tests.manual import ROOT, code_blocks

PAGES = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/*.md"))]


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if code_blocks(page)])
def test_a_pages_code_runs_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(code_blocks(page)), {"__name__": __name__})


@pytest.mark.slow
@pytest.mark.parametrize("notebook", sorted(ROOT.glob("colabs/*.ipynb")), ids=lambda x: x.name)
def test_a_notebook_runs_after_its_set_up_and_draws(notebook, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.close("all")
    cells = json.loads(notebook.read_text())["cells"]
    set_up, *code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]

    exec("\n".join(code), {"__name__": __name__})

    assert "%pip install" in set_up
    assert pyplot.get_fignums() and all(ax.has_data() for ax in pyplot.gcf().axes)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in anchors, f"{file}#{anchor}"
