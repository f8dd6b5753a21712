import pytest

from tests.sim.python.runs import SCRIPTS, line_of, needs, simulate


def marked(*packages):
    return lambda test: pytest.mark.slow(needs(*packages)[1](test))


@marked("numba_cuda")
def test_numba():
    run = simulate("numba_kernels.py")
    assert run.kernel("transpose")["short_name"] == "transpose"
    assert run.counts("transpose", "load")["global_sectors"] == 1024 // 8
    assert run.counts("transpose", "store")["shared_wavefronts"] == 32 * 32
    assert "cuda.shared.array" in run.finding("transpose", "bank-conflicts")["fix"]
    assert run.launch_lines("transpose") == {line_of(run.script, "launch")}


@marked("numba_cuda")
def test_numba_links_other_code_with_and_without_lto():
    run = simulate("numba_linking.py")
    # Three kinds of build each have two blocks of one thread.
    assert run.counts("halves", "load")["global_sectors"] == 3 * 2
    assert run.counts("exchange", "exchanged")["global_sectors"] == 3 * 2


@marked("cupy")
def test_cupy():
    run = simulate("cupy_kernels.py")
    assert run.counts("gather", "gather")["global_sectors"] == 256 + 256 // 8
    assert run.counts("doubled", "expression")["global_sectors"] == 2 * 256 // 8
    assert "threadIdx.x" in run.finding("gather", "uncoalesced-global")["fix"]
    assert run.launch_lines("gather") == {line_of(run.script, "launch")}
    assert all(name in " ".join(run.warnings("not-simulated")) for name in ("sort", "Generator", "emm"))


@marked("warp")
def test_warp():
    run = simulate("warp_kernels.py")
    assert (run.kernel("advance")["short_name"], run.kernel("advance")["launches"]) == ("advance", 2)
    # Each of a warp's three stores spreads over the 12 sectors of its 32 vectors.
    assert run.counts("advance", "store")["global_sectors"] == 2 * 8 * 3 * 12
    assert "wp.vec3" in run.finding("advance", "uncoalesced-global")["fix"]
    assert run.launch_lines("advance") == {line_of(run.script, "launch")}
    assert not run.warnings("failed-call")


@marked("warp")
def test_warps_timer_gives_the_reports_time():
    run = simulate("warp_library.py")
    assert float(run.printed("milliseconds")) == pytest.approx(
        1000 * run.kernel("double")["seconds"], rel=1e-4
    )
    assert "Warp CUDA error" not in run.output


@marked("warp")
def test_a_warp_kernel_that_has_moved_gets_its_new_lines(tmp_path):
    script = tmp_path / "moved.py"
    for blank_lines in (0, 3):
        script.write_text("\n" * blank_lines + (SCRIPTS / "warp_kernels.py").read_text())
        run = simulate(script)
        assert run.counts("advance", "store")["global_sectors"]
        assert not run.warnings("failed-call")
