// One colour for each cause. The hues start from Okabe and Ito's and Paul Tol's, and are moved apart as
// colour-blind readers see them, which a test measures. No colour stands without a name or a tooltip.

const GREY = "#9aa3ad";

/** @type {Map<string, string>} */
const COLOURS = new Map(
  Object.entries({
    issued: "#009e73",
    useful: "#009e73",
    idle_lanes: "#b0f0dd",
    stalled: "#d55e00",
    long_scoreboard: "#e69f00",
    lg_throttle: "#a3305f",
    short_scoreboard: "#d4adb5",
    mio_throttle: "#5943af",
    wait: "#56b4e9",
    execution_dependency: "#56b4e9",
    math_pipe_throttle: "#0d74ac",
    pipe_busy: "#0d74ac",
    scoreboard: "#e69f00",
    barrier: "#e1f04b",
    membar: "#9a9c46",
    tex_throttle: "#7f4b18",
    drain: "#ffcc99",
    gmma: "#224f7f",
    waitcnt: "#e69f00",
    alu_dependency: "#56b4e9",
    arbiter_not_win: "#0d74ac",
    arbiter_win_ex_stall: "#a3305f",
    internal_instruction: "#d4adb5",
    no_instruction: "#c1c7ff",
    no_warp_ready: "#c1c7ff",
    imc_miss: "#aa4398",
    branch_resolving: "#a4bfda",
    dispatch_stall: "#70859e",
    sleeping: "#6b6b3b",
    idle: "#d7cace",
    retiring: "#009e73",
    light_operations: "#009e73",
    heavy_operations: "#abe7d1",
    bad_speculation: "#be79b4",
    branch_mispredicts: "#982059",
    machine_clears: "#89637e",
    frontend_bound: "#0072b2",
    fetch_latency: "#5040ab",
    fetch_bandwidth: "#56b4e9",
    backend_bound: "#d55e00",
    memory_bound: "#e69f00",
    core_bound: "#83501b",
    resource_bound: "#ffcc99",
    smt_contention: "#c1c8d1",
  }),
);

/** @param {string} cause */
export function colour(cause) {
  return COLOURS.get(cause) ?? GREY;
}

/** For text on a cause's colour. @param {string} cause */
export function ink(cause) {
  const [red, green, blue] = [1, 3, 5].map((at) => Number.parseInt(colour(cause).slice(at, at + 2), 16));
  return 0.299 * red + 0.587 * green + 0.114 * blue > 135 ? "#14181d" : "#ffffff";
}
