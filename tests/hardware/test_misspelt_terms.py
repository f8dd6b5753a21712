"""A misspelt term in a rule is an error that names the file, the term and near ones."""

import re
from importlib.resources import files

import pytest

from tests.builders.counts import stat
from tests.builders.launches import Launch
from tests.builders.rocprof import issued, pc_samples, stalled
from tests.builders.timelines import pytorch_trace, training
from whystall.hardware.cause_model import cause_model
from whystall.hardware.rule import Conditions, rules

INPUTS = {
    "nvidia": [Launch()],
    "cpu": stat({"slots": 1000, "topdown-retiring": 200, "topdown-be-bound": 800}),
    "timeline": pytorch_trace(training()),
    "amd": pc_samples(issued(40), stalled(60)),
}


@pytest.mark.parametrize(
    ("model", "rule", "term", "near"),
    [
        ("nvidia", "small-grid", "block_treads", "block_threads"),
        ("nvidia", "small-grid", "share.drian", "share.drain"),
        ("amd", "barrier-imbalance", "share.barier", "share.barrier"),
        ("cpu", "microcode", "secnds", "seconds"),
        ("cpu", "microcode", "share.retirng", "share.retiring"),
        ("timeline", "slow-host", "has_step", "has_steps"),
    ],
)
def test_the_error_says_where_and_what(command, save, monkeypatch, model, rule, term, near):
    monkeypatch.setattr(rules(model)[rule].case[0], "when", Conditions(f"{term} > 1"))
    message = command(save(INPUTS[model]), exit_code=1)
    assert f"rules/{model}/{rule}.toml: there is no term '{term}'. Did you mean '{near}'" in message


@pytest.mark.parametrize("model", INPUTS)
def test_rules_name_only_the_causes_of_their_own_model(model):
    """Evaluation takes any model's cause, since a comparison may ask one device for those of another."""
    texts = (file.read_text() for file in (files("whystall.hardware") / "rules" / model).iterdir())
    named = {cause for text in texts for cause in re.findall(r"\bshare\.(\w+)", text)}
    assert named <= {node.id for node in cause_model(model).cause}
