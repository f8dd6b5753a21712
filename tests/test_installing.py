"""whystall as a user installs it: outside the checkout, and without extras."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.builders.launches import stalled_kernel
from tests.manual import ROOT, blocks, unprinted

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("git"), reason="needs git")]


def run(*command, folder, status=0, **environment):
    done = subprocess.run(command, cwd=folder, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """With the edits that are not yet committed."""
    folder = tmp_path_factory.mktemp("clone")
    shutil.copytree(ROOT / "src", folder / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    commit = "git init -q; git add .; git -c user.name=a -c user.email=a@example.org commit -qm first"
    run("sh", "-ec", commit, folder=folder)
    return folder


@pytest.fixture(scope="module")
def installed(clone, tmp_path_factory):
    """Follows the README, and gives the environment's folder of programs."""
    folder = shutil.copytree(clone, tmp_path_factory.mktemp("readme") / "whystall")
    script, quoted = blocks("README.md", "sh")[0].text, blocks("README.md", "text")[0].text
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])  # noqa: PTH120
    printed = run("bash", "-ec", script, folder=folder, PATH=path)
    assert unprinted(quoted, printed) == []
    return folder / ".venv/bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs(installed, clone, tmp_path, source):
    pip = [installed / "pip", "-q"]
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", clone, folder=tmp_path)
    wanted = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{clone.as_uri()}"
    run(*pip, "install", "--force-reinstall", "--no-deps", wanted, folder=tmp_path)
    assert "uncoalesced-global" in run(installed / "whystall", "demo", folder=tmp_path)
    assert "<title>" in run(installed / "whystall", "demo", "-f", "html", folder=tmp_path)


def test_each_missing_extra_names_its_command(installed, save, tmp_path):
    report, trace = save([stalled_kernel()]), save(b"\3BOTF2\0", "traces.otf2")
    uses = {
        "svg": [report, "-f", "svg"],
        "mpi": ["top", report, "--mpi"],
        "otf2": [trace],
    }
    for extra, use in uses.items():
        said = run(installed / "whystall", *use, folder=tmp_path, status=1)
        assert f"-m pip install 'whystall[{extra}]'" in said


def test_a_missing_compiler_names_its_command(command, save, monkeypatch):
    """Not in the bare environment, where the machine's own toolkit would be found."""
    monkeypatch.setattr("whystall.sim.runtime.build.find_program", lambda _: None)
    assert "-m pip install 'whystall[cuda]'" in command("sim", save("int main() {}", "app.cu"), exit_code=1)
