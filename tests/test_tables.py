"""Tables as people save them give the same answer as a clean one."""

import csv
import io
import json

import pandas as pd
import pytest

import tdlearn as td

CLEAN = """state,action,next_state,probability,reward
007,run,007,0.75,1200.5
007,run,NA,0.25,-3
007,sell,gone,1,2000
NA,run,NA,1,0.125
NA,fix,007,1,-1500
"""
ROWS = list(csv.reader(io.StringIO(CLEAN)))
# v(007) = 899.625 + 0.5 (0.75 v(007) + 0.25 v(NA)) is below 2000, and v(NA) = 0.125 / 0.5.
ANSWER = {"007": 2000, "NA": 0.25, "gone": 0}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def written(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


def read(tmp_path, text, terminal=("gone",)):
    (tmp_path / "model.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return td.MDP.from_table(tmp_path / "model.csv", discount=0.5, terminal=terminal)


def assert_right(mdp):
    solution = td.solve(mdp)
    assert dict(zip(mdp.states, solution.values, strict=True)) == pytest.approx(ANSWER)
    assert solution.policy.q_values("007")[mdp.actions.index("run")] == pytest.approx(1649.65625)
    assert solution.policy.q_values("NA")[mdp.actions.index("fix")] == pytest.approx(-500)


VARIANTS = {
    "clean": CLEAN,
    "tabs": written(ROWS, delimiter="\t"),
    "bars and quotes": written(ROWS, delimiter="|", quoting=csv.QUOTE_ALL),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": written([[cell.replace(".", ",") for cell in row] for row in ROWS]),
    "thousands": EUROPEAN.replace("1200", "1.200")
    .replace("2000", "2.000")
    .replace("1500", "1 500"),
    "money": CLEAN.replace("2000", '"$2,000"').replace("-1500", "(1500)").replace("-3", "−3"),
    "shares": CLEAN.replace("0.75", "75%").replace("0.25", "1/4"),
    "byte-order mark": "\ufeff" + CLEAN,
    "old line ends": CLEAN.replace("\n", "\r"),
    "header": CLEAN.replace(",".join(ROWS[0]), " State , ACTION,Next State,Probability,Reward (€)"),
    "spaces": CLEAN.replace(",", " , "),
    "other order": written([[*row[::-1], "note"] for row in ROWS]),
    "title": 'Plant 4, by "state, action";;\nsep=;\n\n' + EUROPEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
    "repeated header": written(ROWS[:3] + ROWS[:1] + ROWS[3:]),
}


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_text_files(tmp_path, text):
    assert_right(read(tmp_path, text))


@pytest.mark.parametrize("kind", ["frame", "xlsx", "parquet"])
def test_other_formats(tmp_path, kind):
    source = frame = pd.DataFrame(ROWS[1:], columns=ROWS[0]).astype(
        {"probability": float, "reward": float}
    )
    if kind == "parquet":
        frame.to_parquet(source := tmp_path / "model.parquet")
    if kind == "xlsx":
        with pd.ExcelWriter(source := tmp_path / "model.xlsx") as book:
            pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="Cover")
            frame.to_excel(book, sheet_name="Model", index=False, startrow=3, startcol=1)
    assert_right(td.MDP.from_table(source, discount=0.5, terminal=["gone"]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CLEAN.replace("run,NA,0.25", "run,N A,0.25"),
            "row 3.*'N A', which has no rows.*Did you mean 'NA'",
        ),
        (CLEAN.replace("0.25", "0.15"), "state '007', action 'run', the probabilities sum to 0.9,"),
        (
            CLEAN.replace("0.25", ""),
            r"row 3 \(state '007', action 'run'\): the probability is missing",
        ),
        (CLEAN.replace("-3", "n/a"), "row 3.*the reward is 'n/a'"),
        (CLEAN.replace("0.25", "0,25"), "row 3 has 6 cells"),
        (CLEAN.replace("NA,fix", ",fix"), "row 6.*has no state"),
        (CLEAN.replace("probability", "chance"), "no column 'probability'"),
        (CLEAN.replace("reward", "reward,cost"), "both the columns"),
        (CLEAN.replace("sell", '"sell'), "Check its quotes"),
        (";".join(ROWS[0]) + "\na;b;gone;1;1.250", "could mean 1.25 or 1250"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "no column 'state'"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(td.Error, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("name", ["machine-replacement", "dyna-maze", "maximization-bias"])
def test_the_way_back(name):
    mdp = td.problems.BY_NAME[name]()
    ends = [label for label, ends in zip(mdp.states, mdp.terminal, strict=True) if ends]
    again = td.MDP.from_table(mdp.to_table(), discount=mdp.discount, terminal=ends)
    first, second = (dict(zip(m.states, td.solve(m).values, strict=True)) for m in (mdp, again))
    assert second == pytest.approx(first)


def test_the_command_keeps_labels_as_text(tdlearn, tmp_path):
    text = CLEAN.replace("sell", "=SUM(A1)").replace("gone", "-5").replace("run", "\x1b[2Jrun")
    (tmp_path / "model.csv").write_text(text)
    arguments = ["solve", "model.csv", "--discount", 0.5, "--terminal=-5"]
    printed = tdlearn(*arguments, "--out", "out.csv", "--policy", "policy.safetensors").stdout
    assert "\x1b" not in printed
    assert printed.splitlines()[1].split() == ["007", "=SUM(A1)", "2,000.0000", "350.3438"]
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert lines[:2] == ["state,action,value,margin", '"007","\'=SUM(A1)",2000.0,350.34375']
    assert lines[3] == '"-5","",0.0,""'
    assert td.load(tmp_path).act("007") == "=SUM(A1)"
    assert "replace the model" in tdlearn(*arguments, "--out", "model.csv", status=2).stderr


def test_the_command_takes_every_kind_of_model(tdlearn, tmp_path):
    assert " 0.00 ●  -1.00 ←  -2.00 ←" in tdlearn("solve", "gridworld-4x4").stdout
    lake = tdlearn(
        "solve", "FrozenLake-v1", "--set", "is_slippery=false", "--discount", 0.5, "--json"
    )
    assert json.loads(lake.stdout)["start_value"] == pytest.approx(0.5**5)
    (tmp_path / "mine.py").write_text("import tdlearn as td\nmodel = td.MDP([[[1]]], [[2]], 0.5)")
    short = tdlearn("solve", "mine.py:model", "--horizon", 2, "--json")
    assert json.loads(short.stdout)["values"] == [3]
    assert "Did you mean 'gambler'" in tdlearn("solve", "gamblr", status=2).stderr
