import re
import runpy
from importlib.util import find_spec
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import pymc_dirmult as pdm

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]
EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def make_parameter(path):
    """Return `path` as a test parameter, marked `reuters` if its code imports the corpus."""
    marks = []
    if re.search(r"^(import|from) lda\b", path.read_text(encoding="utf-8"), re.MULTILINE):
        reason = "the Reuters corpus is in the `text` dependency group"
        marks = [pytest.mark.reuters, pytest.mark.skipif(not find_spec("lda"), reason=reason)]
    return pytest.param(path, id=path.name, marks=marks)


@pytest.mark.parametrize("page", [make_parameter(page) for page in PAGES])
def test_the_code_of_a_page_runs(page):
    source = "\n".join(BLOCK.findall(page.read_text(encoding="utf-8")))
    namespace = {}
    exec(compile(source, str(page), "exec"), namespace)
    assert "pdm" in namespace


@pytest.mark.parametrize("script", [make_parameter(script) for script in EXAMPLES])
def test_an_example_runs_and_reports(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out.strip()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_links_between_pages_resolve():
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]:
        links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8"))
        for path, anchor in links:
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to #{anchor}"


def test_the_api_page_lists_the_public_names():
    page = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert sorted(re.findall(r":: pymc_dirmult\.(\w+)", page)) == sorted(pdm.__all__)
