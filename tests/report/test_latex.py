import re
import shutil
import subprocess

import pytest

import uq_jax as uq
from tests.report.made_up import TITLES, made_up

FOUR = ["accuracy", "cll", "nll", "brier"]
SHORT = {"a": "ours", "b": "deep", "c": "one"}
LONG = TITLES | {
    "b": "google/vit_large_patch16_224_in21k with a Bayesian last layer (ours) & 100% more"
}


def test_bold_is_for_the_best_and_those_that_it_does_not_beat():
    rows = [
        line
        for line in made_up().to_latex().splitlines()
        if line.startswith(("Deep", "Var", "Sin"))
    ]
    # Of the six scores, ECE ranks nothing.
    assert [row.count(r"\textbf") for row in rows] == [5, 5, 0]


def test_a_spread_is_left_out_for_room_only_if_it_was_not_asked_for():
    results = made_up()
    assert "[0." not in results.to_latex(FOUR) and 'lacks spread="interval"' in results.to_latex(
        FOUR
    )
    assert results.to_latex(FOUR, spread="interval").count("[0.4") == 3
    assert results.to_latex(FOUR, width=6.75).count("[0.4") == 3


@pytest.mark.parametrize("arguments", [{"width": 0}, {"metrics": []}, {"spread": "se"}])
def test_a_table_that_cannot_be_made_is_refused(arguments):
    with pytest.raises(uq.InputError):
        made_up().to_latex(**arguments)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("preamble", [r"\documentclass{article}", r"\documentclass[12pt]{article}"])
def test_tables_compile_and_fit_their_widths(tmp_path, preamble):
    tables = []
    for results in map(made_up, (TITLES, SHORT, LONG)):
        runs = uq.Results.concatenate(dict.fromkeys(["vgg16", "wrn28x10"], results))
        tables += [(results.to_latex(), 6.75), (runs.to_latex(), 6.75)]
        tables += [(results.to_latex(FOUR[:count]), 3.25) for count in (1, 2, 3, 4)]
        tables += [(results.to_latex(FOUR, spread=x), 3.25) for x in ("none", "interval")]
    # A table that does not fit in one piece is several paragraphs.
    pieces = [(piece, width) for table, width in tables for piece in table.split(r"\par\medskip")]
    boxes = (
        rf"\sbox0{{{piece.strip()}}}\typeout{{WIDTH=\the\wd0}}\usebox0\par" for piece, _ in pieces
    )
    lines = [preamble, r"\usepackage{booktabs}\begin{document}", *boxes, r"\end{document}"]
    (tmp_path / "paper.tex").write_text("\n".join(lines))

    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout
    points = map(float, re.findall(r"WIDTH=([\d.]+)pt", done.stdout))
    shares = [own / 72.27 / width for own, (_, width) in zip(points, pieces, strict=True)]
    assert max(shares) <= 1, shares
