import re
from pathlib import Path

import pytest

from docs import api_reference, config_reference
from tests.processes import run_python

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))


# The tutorial's blocks are files of their own, and test_tutorial.py runs them.
PROGRAMS = [page for page in PAGES if code_of(page) and page.name != "tutorial.md"]


@pytest.mark.parametrize("page", PROGRAMS, ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    result = run_python("-c", code_of(page), cwd=tmp_path)
    assert result.returncode == 0, result.stdout


def test_links_lead_to_files():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.parametrize("reference", [config_reference, api_reference], ids=["config", "api"])
def test_a_generated_page_is_current(reference):
    assert reference.PAGE.read_text("utf-8") == reference.render(), "run `make docs`"


@pytest.mark.parametrize("name", ["munchausen_dqn.py", "td3.py"])
def test_the_manual_shows_an_example_as_it_is(name):
    _docstring, code = (ROOT / "examples" / name).read_text("utf-8").split('"""\n\n', 1)
    assert code in code_of(ROOT / "docs" / "extending.md")
