import pytest

from olstream.errors import OlstreamError
from olstream.job import load_job, parse_job, reveal
from tests.engine.helpers import make_job

MINIMAL = 'name = "j"\n[input]\ntopic = "t"\n[model]\nformula = "y ~ x"\n'


def load(tmp_path, text):
    (tmp_path / "job.toml").write_text(text)
    return load_job(tmp_path / "job.toml")


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("halflife = 3", "unknown key 'halflife'; did you mean 'half_life'"),
        ("half_life = 3\nwindow = 3", "not both"),
        ('half_life = "3 fortnights"', "not a duration"),
        ("window = 0", "above zero"),
        ("window = 2.5", "window"),
        ("half_life = true", "half_life"),
        ("window = 2000000", "at most 1,000,000 rows"),
        ('[kafka]\n"isolation.level" = "read_uncommitted"', "cannot set 'isolation.level'"),
        ("[kafka]\nenable.auto.commit = true", "cannot set 'enable.auto.commit'"),
        ('[kafka]\n"sasl.password" = "${NOT_SET}"', "NOT_SET is not set"),
        ('[output]\ntopic = "t"', "must all differ"),
        ("[output", "line 6"),
    ],
)
def test_a_mistake_is_named(tmp_path, extra, message):
    with pytest.raises(OlstreamError, match=message):
        load(tmp_path, MINIMAL + extra + "\n")


def test_a_secret_is_read_from_the_environment_and_never_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSWORD", "hunter2")
    job = load(tmp_path, MINIMAL + '[kafka]\nsasl.password = "${PASSWORD}"')
    assert reveal(job.kafka) == {"sasl.password": "hunter2"}
    assert "hunter2" not in repr(job) + job.model_dump_json()


def test_the_spec_follows_meaning_and_not_spelling():
    spec = make_job(model={"half_life": "1h"}).spec
    same = [
        make_job("y~a+b", model={"half_life": "60m", "ridge": 0}),
        make_job(model={"half_life": "1h"}, output={"emit": "latest", "covariance": True}),
    ]
    different = [
        make_job("y ~ b + a", model={"half_life": "1h"}),
        make_job(model={"half_life": "2h"}),
        make_job(model={"window": "1h"}),
        make_job(model={"half_life": "1h"}, input={"time": "t"}),
        make_job(model={"half_life": "1h"}, input={"fields": {"a": {"path": "c"}}}),
        make_job(model={"half_life": "1h"}, state={"forget_after": "1d"}),
    ]
    assert {job.spec for job in same} == {spec}
    assert len({job.spec for job in different} - {spec}) == len(different)
    assert make_job(model={"half_life": 20}).spec == make_job(model={"half_life": 20.0}).spec


def test_a_misspelt_key_of_a_prior_gets_a_hint_as_any_other_does():
    model = {"formula": "y ~ x", "prior": {"sigma": 1, "terms": {"x": {"meen": 0, "sd": 1}}}}
    with pytest.raises(OlstreamError, match="unknown key 'meen'; did you mean 'mean'"):
        parse_job({"name": "n", "input": {"topic": "t"}, "model": model})
