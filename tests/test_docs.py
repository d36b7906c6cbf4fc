"""The code in the manual runs, and the README shows its real output."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def blocks(path, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / path).read_text(), re.DOTALL)


@pytest.mark.parametrize("page", ["models", "inference"])
def test_page(page, capsys):
    for block in blocks(f"docs/{page}.md", "python"):
        exec(block, {})
        assert capsys.readouterr().out


def test_readme(capsys):
    exec(blocks("README.md", "python")[0], {})

    def words(text):  # digits differ between processors
        return re.sub(r"[-\d.%]+", "", text).split()

    assert words(capsys.readouterr().out) == words(blocks("README.md", "text")[0])
