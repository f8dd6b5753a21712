// The shapes of the data, which html/page.py packs from analysis/results.py and analysis/page/results.py.

/**
 * @typedef {{code: string, message: string}} ProfileWarning
 * @typedef {{file: string | null, line: number | null, function: string | null}} Location
 * @typedef {Location & {share: number, folded: number}} Place
 * @typedef {Place & {operation: string, text: string | null}} Wait
 * @typedef {Place & {blamed_share: number | null, counts: Record<string, number | null>,
 *   causes: Record<string, number>, text: string | null, waits_for: Wait[]}} Line
 * @typedef {{id: string, parent: string | null, title: string, share: number | null, seconds: number | null,
 *   basis: string, lines: Place[], functions: Place[], of_parent: number | null, indicator: boolean,
 *   detail: string | null, value: number | null,
 *   over_threshold: boolean | null, folded: number}} Cause
 * @typedef {{name: string | null, seconds: number | null, shares: Record<string, number | null>,
 *   weight: number | null, start: number | null, end: number | null, folded: number,
 *   bottleneck: string[], duty_cycle: DutyCycle | null}} Breakdown
 * @typedef {{gated: number | null, ungated: number | null}} DutyCycle
 * @typedef {Record<string, number | null>} Shares
 * @typedef {Location & {rule: string, title: string, cause: string | null, evidence: string, fix: string,
 *   text: string | null, start: number | null, end: number | null,
 *   shares_after: Shares | null,
 *   gain: {expected: number | null, text: string, is_worthwhile: boolean}}} Finding
 * @typedef {{name: string, short_name: string, launches: number, seconds: number, share: number,
 *   summary: string | null, finding: Finding | null, folded: number}} KernelTime
 * @typedef {{title: string, start: number[], length: number[], amount: number[], cause: number[],
 *   name: number[]}} StreamRow
 * @typedef {{length: number, rows: StreamRow[], causes: string[], names: string[], is_merged: boolean}} Streams
 * @typedef {{precision: string, operations: number, intensity: number, achieved: number, roof: number,
 *   peak: number, bandwidth: number}} Roofline
 * @typedef {{name: string, short_name: string, kind: string, device: string | null, basis: string,
 *   launches: number | null, seconds: number | null, cycles: number | null, share: number | null,
 *   core_share: number | null, summary: string, shares_of: string, causes: Cause[], bottleneck: string[],
 *   utilization: Record<string, number | null>,
 *   occupancy: {achieved: number | null, possible: number | null, limited_by: string | null} | null,
 *   roofline: Roofline | null, tracks: Breakdown[], timeline: Breakdown[], phases: Breakdown[],
 *   instructions_per_cycle: number | null, watts: number | null, line_metric: string | null, lines: Line[],
 *   events: {name: string, count: number | null, unit: string | null, running: number | null}[],
 *   counts: {samples: number | null}, hot_functions: Place[], kernels: KernelTime[],
 *   record_command: string | null, functions: Breakdown[], duty_cycle: DutyCycle | null,
 *   completed_per_cycle: number[] | null, instruction_mix: Record<string, number> | null,
 *   together: {rules: string[], gain: number, shares_after: Shares | null} | null,
 *   findings: Finding[], more_findings: number, folded: number}} Subject
 *
 * @typedef {(number | null)[]} Column
 * @typedef {{name: number[], file: number[], line: number[], depth: number[], inclusive: Column,
 *   exclusive: Column, statistics: Record<string, Column>, cut: number[],
 *   folded: number[], estimated: number[], note: string | null}} CallTable
 * @typedef {{values: number[], members: number[]}} Curve
 * @typedef {{members: string, count: number, names: string[], positions: number[],
 *   views: Record<string, {statistics: Record<string, Column>, top: number[],
 *   curves: Record<number, Curve | undefined>}>}} Spread
 * @typedef {{caller: number[], callee: number[], of_callee: number[], of_caller: number[]}} Edges
 * @typedef {{rule: string, title: string, text: string, kernels: string[]}} RuleTotal
 * @typedef {{kernel: string, note: string, headings: string[], rows: string[][], numeric_columns: number}} Tuning
 * @typedef {{metric: string, unit: string, total: number, spreads: Spread[], edges: Edges,
 *   strings: string[], short_names: Record<number, string | undefined>, views: Record<string, CallTable>,
 *   hot_path: number[]}} Calls
 * @typedef {{state: string, lines: Record<number, [string, string][] | undefined>}} SourceFile
 * @typedef {{summary: string, meaning: string, confirm: string, before: string, after: string}} Explanation
 * @typedef {Record<string, Explanation | undefined>} Explanations
 * @typedef {{kind: "report", warnings: ProfileWarning[], subjects: Subject[], calls: (Calls | null)[],
 *   sentences: {facts: string[], length: string, line_shares: string, range: string, launched: string,
 *   together: string}[], rule_totals: RuleTotal[], tunings: Tuning[],
 *   streams: (Streams | null)[], files: [string, SourceFile][],
 *   short_names: [string, string][], explanations: Explanations}} Report
 *
 * @typedef {{name: string, depth: number, cells: string[], before: number | null, after: number | null,
 *   cause: string | null, text: string | null, verdict: string, ratio: string, is_rest: boolean}} Change
 * @typedef {{short_name: string, seconds_before: number | null, seconds_after: number | null, verdict: string,
 *   short_verdict: string, description: string, differences: string[],
 *   main_causes: Change[], main_rows: Change[], causes: Change[], rows: Change[], calls: Change[],
 *   findings_gone: Finding[], findings_new: Finding[], findings_uncovered: Finding[]}} Pair
 * @typedef {{kind: "diff", warnings: ProfileWarning[], unpaired: string[], differences: string[], pairs: Pair[],
 *   inputs: string[], devices: string[], total: {verdict: string, description: string} | null,
 *   added: {short_name: string, findings: Finding[]}[], explanations: Explanations}} Diff
 *
 * @typedef {Node | string | number | false | null | undefined} Child
 * @typedef {{name: string, draw: () => Child[], filter?: () => Child}} Tab
 * @typedef {{names: string[], chosen: number, facts: string[], tabs: Tab[]}} Screen
 */

export {};
