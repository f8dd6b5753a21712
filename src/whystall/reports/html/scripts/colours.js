// One colour for each cause. The hues are Okabe and Ito's and Paul Tol's, which are made for colour-blind
// readers, and causes that often meet differ in lightness too. No colour stands without a name or a tooltip.

const GREY = "#9aa3ad";

/** @type {Map<string, string>} */
const COLOURS = new Map(
  Object.entries({
    issued: "#009e73",
    useful: "#009e73",
    idle_lanes: "#a5e3cf",
    stalled: "#d55e00",
    long_scoreboard: "#e69f00",
    lg_throttle: "#a3305f",
    short_scoreboard: "#e3a1c6",
    mio_throttle: "#5b4bb7",
    wait: "#56b4e9",
    execution_dependency: "#56b4e9",
    math_pipe_throttle: "#0072b2",
    pipe_busy: "#0072b2",
    scoreboard: "#e69f00",
    barrier: "#f0e442",
    membar: "#999933",
    tex_throttle: "#8c5a2b",
    drain: "#ffcc99",
    gmma: "#1f4e79",
    no_instruction: "#b9a9ee",
    no_warp_ready: "#b9a9ee",
    imc_miss: "#aa4499",
    branch_resolving: "#bbddff",
    dispatch_stall: "#6b7f99",
    sleeping: "#666633",
    idle: "#c5cbd3",
    retiring: "#009e73",
    light_operations: "#009e73",
    heavy_operations: "#a5e3cf",
    bad_speculation: "#cc79a7",
    branch_mispredicts: "#a3305f",
    machine_clears: "#e3a1c6",
    frontend_bound: "#0072b2",
    fetch_latency: "#5b4bb7",
    fetch_bandwidth: "#56b4e9",
    backend_bound: "#d55e00",
    memory_bound: "#e69f00",
    core_bound: "#8c5a2b",
    resource_bound: "#ffcc99",
    smt_contention: "#c5cbd3",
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
