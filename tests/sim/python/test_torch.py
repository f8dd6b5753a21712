import pytest
from pytest import approx

from tests.sim.python.runs import SCRIPTS, line_of, needs, simulate

pytestmark = needs("torch", "triton", "ninja")
SCRIPT = "torch_operators.py"


@pytest.fixture(scope="module")
def run():
    return simulate(SCRIPT)


def test_a_mix_of_devices_is_refused_as_on_a_gpu(run):
    assert "same device" in run.printed("mixed devices")


def test_a_fused_kernel_is_divided_among_its_expressions(run):
    sectors = 128 * 128 // 8
    assert run.counts("sigmoid", "first")["global_sectors_ideal"] == sectors
    assert run.counts("sigmoid", "second")["global_sectors_ideal"] == 2 * sectors
    assert run.kernel("sigmoid")["launches"] == 1
    assert run.launch_lines("sigmoid") == {line_of(SCRIPT, "call")}


def test_attention_that_a_gpu_fuses_gives_no_kernels(run):
    assert len(run.report["subjects"]) == 1
    assert "scaled_dot_product_attention" in run.warnings("not-simulated")[0]


def test_an_extension_is_simulated_on_the_lines_of_its_string_or_file():
    run = simulate("torch_extension.py")
    assert run.counts("square_kernel", "square")["global_sectors"] == 2 * 256 // 8
    assert run.launch_lines("square_kernel") == {line_of("torch_extension.py", "call")}
    busiest = run.kernel("scale_kernel")["lines"][0]
    assert (busiest["file"], busiest["line"]) == (str(SCRIPTS / "scale.cu"), line_of("scale.cu", "scale"))


def test_graphs_timers_and_the_profiler_agree_with_the_report():
    run = simulate("torch_idioms.py")
    kernel = run.kernel("double")
    (replayed,) = [each for each in kernel["launched_from"] if each["line"] == line_of(run.script, "replay")]
    assert replayed["share"] * kernel["launches"] == approx(3 * 4, rel=0.01)
    seconds = kernel["seconds"] / kernel["launches"]
    assert float(run.printed("timer")) == approx(seconds, rel=0.01)
    # The profiler gives whole microseconds.
    assert float(run.printed("profiler")) == approx(1e6 * seconds, abs=1)


def test_a_convolution_has_cudnns_layout_also_when_it_is_compiled():
    run = simulate("torch_convolutions.py")
    assert (run.printed("floats"), run.printed("doubles")) == ("(128, 1, 32, 8)", "(128, 16, 4, 1)")


def test_arguments_and_errors_are_those_of_a_gpu():
    run = simulate("torch_interface.py")
    assert float(run.printed("milliseconds")) == approx(1000 * run.kernel("mul")["seconds"])
