// The first panel: where the time went and what to change, or what a comparison found.

// Each finding leads to the first of its panels that has something to show.
const EVIDENCE_PANELS = {
  "idle-cores": ["heat-map", "timeline"],
  oversubscribed: ["timeline"],
  "serial-phase": ["timeline"],
  waiting: ["heat-map", "timeline"],
  "thread-imbalance": ["heat-map", "source", "flame"],
  "rank-imbalance": ["heat-map"],
  communication: ["heat-map"],
};
// An outlier is worth a line if evening it out could save this share of the time.
const NOTABLE_EXCESS = 0.05;
const MOST_CHANGES = 4;

addPanel({
  id: "summary",
  title: "Summary",
  mount(state, body, tools) {
    if (state.isComparison) {
      const choices = ["cost", "share"].map((measure) => [measure, `By ${measure}`]);
      fill(tools, switcher(state, "measure", "Compare", choices));
      state.watch([...SCOPE, "measure"], () => fill(body, comparisonSummary(state)));
      return;
    }
    const { title, conclusion, findings = [], resources = [], notes } = state.data.verdict;
    const [chart, outlier] = [h("div.shares"), h("div")];
    fill(tools, h("span.muted.name", {}, title));
    fill(
      body,
      chart,
      conclusion && h("p.conclusion", {}, conclusion),
      h(
        "ol.findings",
        {},
        findings.map((finding) => findingItem(state, finding)),
      ),
      outlier,
      h(
        "p.status",
        {},
        [...resources, ...notes].map((note) => h("span", {}, withCode(note))),
      ),
    );
    state.watch([...SCOPE, "theme"], () => fill(chart, categoryChart(state)));
    if (state.across && !findings.some(({ unit }) => unit)) {
      state.watch(["event", "ranges", "across"], () => fill(outlier, outlierLine(state)));
    }
  },
});

/** The job's allocation; or where a part is selected or there is no job, the samples. */
function categoryChart(state) {
  const { event, tree, data, colors, unit } = state;
  const isPart = unit !== NONE || !state.isWholeRange;
  let { parts, usage: caption } = data.verdict;
  if (!parts || isPart || !(countsNanoseconds(event) || event.name.includes("cycles"))) {
    const [cells] = tree.cells;
    const groups = cells.groups(state.scopeOf(0));
    const costs = cells.sum(groups, "cost", data.categories.length, tree.categories);
    parts = data.categories.map((name, at) => [name, costs[at], formatCost(event, costs[at])]);
    caption = `${formatCost(event, sumOf(costs))} of ${event.name}${isPart ? " in the selection" : ""}`;
  }
  const whole = sumOf(parts.map(([, amount]) => amount));
  const shown = parts.filter(([, amount]) => amount > whole / 2000);
  const percent = (amount) => `${((100 * amount) / whole).toFixed(1)}%`;
  const segment = ([name, amount]) =>
    h(
      `span${categoryClass(name)}`,
      { style: { flexGrow: amount / whole, backgroundColor: colors.category(name) } },
      h("span", {}, amount > whole / 12 && name),
    );
  const entry = ([name, amount, text]) =>
    h(
      "span",
      {},
      categorySwatch(colors, name),
      `${name} `,
      h("b", {}, percent(amount)),
      h("span.muted", {}, ` ${text}`),
    );
  return [
    h("p.usage", {}, caption),
    h("div.segments", { "aria-hidden": true }, shown.map(segment)),
    h("div.legend", {}, shown.map(entry)),
  ];
}

function findingItem(state, finding) {
  return h(
    "li",
    {},
    h(
      "div",
      {},
      h("p", {}, h("b", {}, `${finding.kind}: could save ${finding.saving}. `), finding.text),
      h("p.muted", {}, withCode(finding.advice)),
    ),
    h("button", { onclick: () => showEvidence(state, finding) }, "Show evidence"),
  );
}

function showEvidence(state, { kind, function: number, line, unit: named }) {
  const [across, unit] = named ?? [state.across, NONE];
  const selected = number ?? NONE;
  const whole = { ranges: [null], query: "", focus: NONE, zoom: [] };
  const step = {};
  state.set({ ...whole, across, unit, selected, line: line ?? NONE }, step);
  if (kind === "serial-phase" && selected !== NONE) {
    state.set({ ranges: [busiestRange(state, selected)] }, step);
  }
  const panels = EVIDENCE_PANELS[kind] ?? ["source", "flame"];
  const hasIt = (id) =>
    document.getElementById(id) && (id !== "source" || sourceOf(state, selected));
  const panel = panels.find(hasIt) ?? "timeline";
  if (panel === "flame") state.set({ focus: selected, inverted: false }, step);
  pointTo(state, panel, {}, step);
}

function pointTo(state, evidence, choices, step = null) {
  state.set({ ...choices, evidence }, step);
  showPanel(evidence);
}

/** Where no finding names a unit, the most uneven function may still show one. */
function outlierLine(state) {
  const { spreads, event } = state;
  const least = NOTABLE_EXCESS * sumOf([...spreads.values()].map(({ mean }) => mean));
  const selected = mostUneven(spreads, (one) => one.isSignificant && one.excess > least);
  if (selected === NONE) return null;
  const { isHigh, outlier, min, max, mean } = spreads.get(selected);
  const onclick = () => pointTo(state, "imbalance", { selected, unit: outlier });
  const text = [
    h("b", {}, `${sentence(state.unitName(outlier))} stands out. `),
    `It has ${formatCost(event, isHigh ? max : min)} in `,
    functionName(state, selected),
    `, where the mean is ${formatCost(event, mean)}.`,
  ];
  return h(
    "ul.findings",
    {},
    h("li", {}, h("p", {}, text), h("button", { onclick }, "Show evidence")),
  );
}

function comparisonSummary(state) {
  const { event, sums } = state;
  const changes = new Changes(state);
  const [before, after] = sums.map(({ cost }) => cost.all);
  const difference = `${formatCost(event, Math.abs(after - before))} of ${event.name}`;
  const verb = after < before ? `saves ${difference}` : `costs ${difference} more`;
  const costs = `${formatCost(event, before)} → ${formatCost(event, after)}`;
  const elapsed = event.elapsedSeconds.map(
    (seconds) => seconds && formatDuration(seconds * SECOND),
  );
  const item = (selected) =>
    h(
      "li",
      {},
      h("p", {}, changes.cell("functionSelf", selected), " in ", functionName(state, selected)),
      h("button", { onclick: () => pointTo(state, "flame", { selected }) }, "Show evidence"),
    );
  const total = state.isWholeRange
    ? `The new side ${verb}: ${costs}, ${formatGrowth(before, after)}`
    : `The selected ranges have ${costs} of ${event.name}`;
  return [
    h(
      "p.usage",
      {},
      changes.isByCost ? total : "The largest changes of share, in percentage points",
      state.isWholeRange && elapsed.every(Boolean) && `. Elapsed: ${elapsed.join(" → ")}`,
    ),
    changes.isByCost &&
      !state.isWholeRange &&
      h("p", {}, "A change of cost is a saving or a loss only if both ranges hold the same work."),
    h("ol.findings", {}, changes.largest(MOST_CHANGES).map(item)),
    h(
      "p.status",
      {},
      h("span", {}, changes.note),
      event.viewReason && h("span", {}, `Shares come first, since ${event.viewReason}.`),
    ),
  ];
}

/** Sets `what is quoted so` as code. */
function withCode(text) {
  return text.split("`").map((part, at) => (at % 2 ? h("code", {}, part) : part));
}
