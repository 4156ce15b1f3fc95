// The bar at the foot of the window, which says what is selected wherever the page is scrolled.

function selectionBar(state) {
  const bar = h("footer", { id: "selection", "aria-label": "Selection", "aria-live": "polite" });
  state.watch([...SCOPE, "selected", "box", "query"], () => {
    const chips = selectionChips(state);
    bar.hidden = state.selected === NONE && !chips.length;
    fill(bar, state.selected !== NONE && selectedFunction(state), h("div.tools", {}, chips));
  });
  return bar;
}

function chip(text, title, onclick) {
  return h("button.chip", { onclick, title }, h("span", {}, text));
}

function selectionChips(state) {
  const { ranges, unit, query } = state;
  const wholeRange = () => state.set({ ranges: ranges.map(() => null) });
  const rangeName = state.isComparison ? "A part of the time" : rangeText(state, 0);
  return [
    unit !== NONE &&
      chip(state.unitName(unit), `Show every ${state.across}`, () => state.set({ unit: NONE })),
    !state.isWholeRange && chip(rangeName, "Show the whole range", wholeRange),
    query && chip(`Search: ${query}`, "End the search", () => state.set({ query: "" })),
  ].filter(Boolean);
}

function selectedFunction(state) {
  const { selected, box, event } = state;
  const name = h("b.name", {}, state.nameOf(selected));
  const copy = () => {
    getSelection().selectAllChildren(name);
    // Where a page may not write to the clipboard, the name at least stays selected.
    navigator.clipboard?.writeText(name.textContent).catch(() => {});
  };
  const figures = (title, facts, kind) =>
    h(
      `p.status.${kind}`,
      {},
      h("span.title", {}, title),
      facts.map(([label, text]) => h("span", {}, `${label} `, h("span.value", {}, text))),
    );
  const whole = (side, column, part = "total") =>
    state.sums[side][column][part === "self" ? "functionSelf" : "functionTotal"][selected];
  return h(
    "div.function",
    {},
    h(
      "div.heading",
      {},
      name,
      h("span.muted", {}, noteOn(state, selected, box?.isInlined)),
      h("button", { onclick: copy }, "Copy name"),
      h("button", { onclick: () => state.set({ selected: NONE }), "aria-label": "Deselect" }, "×"),
    ),
    box && figures("This box", boxFigures(state, box), "of-box"),
    figures("In all", describeSums(state, whole, event.hasStacks), "of-function"),
  );
}

/** What a function is, or where it lies. */
function noteOn(state, number, isInlined) {
  const how = isInlined ? "inlined, in " : state.isPython(number) ? "Python, in " : "";
  const notes = {
    [Kind.FUNCTION]: () => how + state.imageOf(number).path,
    [Kind.IMAGE]: () => "image",
    [Kind.APPLICATION]: () => "application",
    [Kind.TRUNCATED]: () => "Stacks whose outer frames are not known",
    [Kind.UNKNOWN_CALLERS]: () => "OpenMP workers, in a region whose outer callers are not known",
  };
  return notes[state.data.functions.kinds[number]]?.();
}

/** As [label, text]. `sum(side, column, part)` gives the samples or the cost, in all or of "self". */
function describeSums(state, sum, hasSelf) {
  const { event, sums } = state;
  const shareOf = (side, part) => sum(side, "cost", part) / (sums[side].cost.all || 1);
  const figures = (side, part) =>
    [
      formatShare(shareOf(side, part)),
      formatCost(event, sum(side, "cost", part)),
      several(sum(side, "samples", part), "sample"),
    ].join(" · ");
  if (!state.isComparison) {
    return [["Total", figures(0)], ...(hasSelf ? [["Self", figures(0, "self")]] : [])];
  }
  const change = formatCostChange(event, sum(0, "cost"), sum(1, "cost"));
  return [
    ["Old", figures(0)],
    ["New", figures(1)],
    ["Change", `${change} · ${formatPoints(shareOf(1) - shareOf(0))} points of share`],
  ];
}
