import shutil
import subprocess
from importlib.resources import files

import pytest

from whystall.symbols.ptx import parse_module
from whystall.symbols.toolkit import find_program


def test_the_advice_foretells_the_gain_of_its_fix(as_json, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    before, after = as_json("demo")["subjects"]
    first = before["findings"][0]
    assert (first["rule"], first["text"]) == (
        "uncoalesced-global",
        "out[x * n + y + k] = in[(y + k) * n + x];",
    )
    assert first["gain"]["expected"] == pytest.approx(1 - after["seconds"] / before["seconds"], abs=0.15)
    assert first["rule"] not in [finding["rule"] for finding in after["findings"]]
    assert {before["basis"], *(cause["basis"] for cause in before["causes"])} == {
        "simulated",
        "modelled",
        "counted",
    }


@pytest.mark.slow
@pytest.mark.skipif(not (find_program("nvcc") and shutil.which("g++")), reason="needs nvcc and g++")
def test_the_bundled_ptx_is_that_of_the_bundled_source(tmp_path):
    def accesses(text):
        code = (each for f in parse_module(text, "").functions.values() for each in f.body.instructions)
        memory = (each for each in code if {"global", "shared"} & {*each.modifiers} and each.opcode != "cvta")
        return sorted((each.opcode, each.stack[-1].line) for each in memory)

    folder, made = files("whystall.sim.demo"), tmp_path / "made.ptx"
    subprocess.run(
        [find_program("nvcc"), "-ptx", "-lineinfo", folder / "transpose.cu", "-o", made], check=True
    )
    assert accesses(made.read_text()) == accesses((folder / "transpose.ptx").read_text())
