import re
import traceback
from pathlib import Path

import pytest
from toys import CHAIN, small_dqn, train

import tdlearn as td

CHECKOUT = Path(__file__).parent.parent
PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]
EXAMPLES = {
    page.name: code
    for page in PAGES
    if (code := "".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run_without_an_error(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(EXAMPLES[page], page, "exec"), {"__name__": "__main__"})


def test_the_api_page_has_every_public_name():
    page = (CHECKOUT / "docs/api.md").read_text("utf-8")
    assert [name for name in td.__all__ if not re.search(rf"`{name}\b", page)] == []


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M) if anchor else [""]
            slugs = [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]
            assert anchor in slugs, (page.name, file, anchor)


def test_the_reading_list_is_the_call_stack_of_dqns_loss():
    stack = []

    def loss(prediction, target):
        stack.extend(Path(frame.filename) for frame in traceback.extract_stack())
        return (prediction - target) ** 2

    train(small_dqn(loss=loss), CHAIN.on("compiled"), 1)
    package = Path(td.__file__).parent
    files = [path.relative_to(package).as_posix() for path in stack if package in path.parents]
    section = (CHECKOUT / "docs/architecture.md").read_text("utf-8").partition("call to update")[2]
    listed = re.findall(r"^\d\. `(\S+\.py)`", section, re.M)
    assert list(dict.fromkeys(files)) == [*listed, "networks/optimizers.py"]
    assert sum(len((package / file).read_bytes().splitlines()) for file in listed) < 600
