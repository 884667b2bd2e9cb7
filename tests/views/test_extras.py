import pytest

import evaltools as et


def test_missing_extra_is_displayed_and_other_errors_propagate(monkeypatch, capsys):
    monkeypatch.setattr("evaltools.models.find_spec", lambda name: None)
    with et.views.extras.or_how_to_install():
        et.perplexity(["a text"], "any/model")
    assert 'pip install "evaltools[models]"' in capsys.readouterr().out
    with pytest.raises(et.InputError, match="batch_size"), et.views.extras.or_how_to_install():
        et.perplexity(["a text"], "any/model", batch_size=0)
