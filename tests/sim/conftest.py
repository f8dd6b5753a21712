import pytest


@pytest.fixture
def without_ptxas(monkeypatch):
    """Hand-written PTX then runs the same, and as fast, with or without a toolkit."""
    monkeypatch.setattr("whystall.sim.device.assembled", lambda *_: None)
