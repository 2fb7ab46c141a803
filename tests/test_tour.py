import json
import re

import numpy as np
import pytest
from scipy import stats

import tdlearn as td
from tdlearn.experiments import statistics
from tdlearn.tour import Chapter, guide


@pytest.mark.parametrize(
    ("name", "seeds", "rows"),
    [
        ("gridworld", 2, [0, 1, 2, 3]),
        ("random-walk", 30, [3]),
        ("cliff", 10, [0, 2]),
        ("binned-cartpole", 3, [2, 3]),
        ("dyna", 8, [0, 1]),
        ("baseline", 30, [0]),
        pytest.param("dqn-parts", 40, [0], marks=pytest.mark.slow),
        pytest.param("replayed-gradients", 20, [1, 3], marks=pytest.mark.slow),
    ],
)
def test_a_chapter_finds_its_known_answers(name, seeds, rows, tmp_path):
    (chapter,) = td.take_tour(name, out=tmp_path, seeds=seeds, progress=False)
    assert {chapter.results[row].verdict for row in rows} == {"agrees"}, chapter
    page = (tmp_path / "tour.html").read_text("utf-8")
    assert page.count("<svg") == 1
    assert "def run(" in page
    assert "<image" not in page  # The page forbids itself to load any.


@pytest.mark.parametrize("name", guide.SCRIPTS)
def test_a_script_uses_only_the_public_names(name):
    source = guide.SCRIPTS[name].read_text("utf-8")
    assert re.findall(r"(?:from|import) (tdlearn\S*)", source) == ["tdlearn", "tdlearn.tour"]
    assert set(re.findall(r"\btd\.(\w+)", source)) <= set(td.__all__)


def test_verdicts_follow_from_the_intervals():
    chapter, low, high = Chapter("Title"), [1.0, 2, 3], [11.0, 12, 13]
    for more, less in [(high, low), (low, high), (low, [2.0, 3, 4]), (high, 9), ([5, 5], [5, 5])]:
        chapter.exceeds("", more, less)
    for known in (2.3, 4, 5.5):  # The interval is 2 ± 2.48.
        chapter.equals("", low, known, within=0.5)
    chapter.equals("", 1.001, known=1)
    chapter.equals("", [np.nan, 1], known=1)
    assert [result.verdict for result in chapter.results] == [
        *("agrees", "the opposite", "cannot tell", "agrees", "cannot tell"),
        *("agrees", "cannot tell", "differs", "differs", "differs"),
    ]


def test_a_difference_has_welchs_interval():
    first, second = [1.0, 4, 2, 9, 5], [3.0, 3.5, 2]
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert statistics.difference(first, second)[1:] == pytest.approx(expected)


def test_the_mean_return_weighs_steps_and_bridges_rows_without_an_episode():
    history = {"step": np.array([10, 20, 30, 60]), "episode_return": np.array([2, np.nan, 4, 10])}
    assert td.History(history).mean_return() == (20 + 30 + 40 + 300) / 60


def test_a_student_copies_changes_and_runs_a_chapter(tdlearn, tmp_path):
    tdlearn("tour", "--copy", "mine")
    script = tmp_path / "mine" / "gridworld.py"
    changed = script.read_text("utf-8").replace("known=-22", "known=-21").replace("Values", "<b>")
    script.write_text(changed, "utf-8")
    result = json.loads(tdlearn("tour", script, "--json").stdout)
    assert [row["verdict"] for row in result["results"]] == ["differs"] + ["agrees"] * 3
    assert "<b>" not in (tmp_path / result["out"]).read_text("utf-8")
    assert "may hold your work" in tdlearn("tour", "--copy", "mine", status=2).stderr
    assert script.read_text("utf-8") == changed


def test_a_slip_is_refused_before_any_chapter_runs(tmp_path):
    with pytest.raises(td.SettingError, match="Did you mean 'cliff'"):
        td.take_tour("gridworld", "clif", out=tmp_path)
    with pytest.raises(td.Error, match="no file"):
        td.take_tour("gridworld", "missing.py", out=tmp_path)
    assert not list(tmp_path.iterdir())
