import doctest
import re

from tests.support import REPOSITORY


def test_the_manuals_examples_give_what_they_show(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (REPOSITORY / "docs" / "bpe.md").read_text()
    session = "\n".join(re.findall(r"```pycon\n(.*?)```", page, re.DOTALL))
    examples = doctest.DocTestParser().get_doctest(session, {}, "bpe.md", None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted > 0
    assert failed == 0
    assert f"```json\n{(tmp_path / 'merges.json').read_text()}```" in page
