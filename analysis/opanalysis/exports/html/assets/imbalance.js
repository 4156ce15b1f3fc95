// How unevenly each function's cost falls on the ranks, the threads or the hosts.

const MOST_UNIT_BARS = 160;
// Up to so many, each bar has its name and its figure.
const MOST_LABELLED_BARS = 16;

addPanel({
  id: "imbalance",
  title: "Imbalance",
  isWanted: (data) => Object.keys(data.units).length > 0,
  mount(state, body, tools) {
    const [count, chart] = [h("span.muted"), h("div.units")];
    fill(tools, count);
    body.append(chart);
    const table = new FunctionTable(state, "spreadOrder", body);
    const note =
      "Each function's own cost in the selected time, with its inlined code. A call into a " +
      "library counts with all that it runs there. * Beyond sampling noise.";
    body.append(h("p.status", {}, note));

    state.watch([...SCOPE, "query", "theme"], () => {
      const { spreads, matches, compared, across } = state;
      const rows = [...spreads.keys()].filter((number) => !matches || matches[number]);
      const part = matches ? `${formatCount(rows.length)} of ` : "";
      fill(count, `${part}${several(spreads.size, "symbol")}, ${several(compared.length, across)}`);
      table.show(spreadColumns(state), rows, "Excess");
    });
    state.watch([...SCOPE, "selected"], () => fill(chart, unitChart(state)));
  },
});

function spreadColumns(state) {
  const { spreads, event, unit, tree } = state;
  const largest = largestOf([...spreads.values()].map(({ max }) => max)) || 1;
  const place = (cost) => `${(100 * cost) / largest}%`;
  const amount = (title, value, hint, classes) => ({
    title,
    hint,
    classes,
    value,
    cell: (number) => formatCost(event, value(number)),
  });
  const fact = (key) => (number) => spreads.get(number)[key];
  const range = (number) => {
    const { min, mean, max } = spreads.get(number);
    return h(
      "span.range",
      {},
      h("span.extent", { style: { left: place(min), width: place(max - min) } }),
      h("span.middle", { style: { left: place(mean) } }),
    );
  };
  const outlier = (number) => {
    const { outlier, isHigh, isSignificant } = spreads.get(number);
    if (outlier === NONE) return "";
    const text = `${state.unitName(outlier)} ${isHigh ? "high" : "low"}`;
    return isSignificant
      ? h(isHigh ? "span.grew" : "span.shrank", { title: text }, `${text} *`)
      : h("span.muted", { title: text }, text);
  };
  const own =
    unit !== NONE &&
    tree.cells[0].sum(state.groupsByUnit[unit], "cost", tree.functionCount, tree.chargedTo);
  return [
    amount("Excess", fact("excess"), "The maximum less the mean: what evening it out could save"),
    own && amount(sentence(state.units.names[unit]), (number) => own[number], "The selected one"),
    amount("Min", fact("min"), "With no sample in the symbol, the cost is 0", ".optional"),
    amount("Mean", fact("mean"), null, ".optional"),
    amount("Max", fact("max"), null, ".optional"),
    {
      title: "Range",
      hint: "From the minimum to the maximum, with a mark at the mean",
      classes: ".optional",
      value: (number) => spreads.get(number).max - spreads.get(number).min,
      cell: range,
    },
    {
      title: "Outlier",
      hint: "The furthest from the mean",
      isText: true,
      classes: ".outlier",
      value: (number) => (fact("outlier")(number) === NONE ? Infinity : fact("outlier")(number)),
      cell: outlier,
    },
  ].filter(Boolean);
}

/** The selected function, or else the most uneven. Of too many units, the furthest of every few. */
function unitChart(state) {
  const { tree, event, units, compared, spreads, selected } = state;
  const number = selected === NONE ? mostUneven(spreads) : selected;
  if (number === NONE || !compared.length) return null;
  const placeOf = selected === NONE ? chargedMarks(tree, number) : state.holding(number);
  const costs = state.groupsByUnit.map(
    (groups) => tree.cells[0].sum(groups, "cost", 2, placeOf)[1],
  );
  const [mean, max] = [sumOf(costs) / compared.length, largestOf(costs)];
  const distances = costs.map((cost) => Math.abs(cost - mean));
  const outlier = furthest(distances, compared);
  const isLabelled = compared.length <= MOST_LABELLED_BARS;
  const height = (cost) => `${(100 * cost) / (max || 1)}%`;
  const bars = representatives(state, distances, MOST_UNIT_BARS).shown.map((unit) => {
    const figure = formatCost(event, costs[unit]);
    return h(
      unit === outlier && distances[unit] > NOTABLE_EXCESS * mean ? "span.unit.apart" : "span.unit",
      {
        title: `${state.unitName(unit)}: ${figure}`,
        "aria-current": unit === state.unit || null,
        onclick: () => toggleUnit(state, unit),
      },
      h("span.column", { style: { height: height(costs[unit]) } }),
      isLabelled && h("span.label", {}, units.names[unit], h("b", {}, figure)),
    );
  });
  const what =
    selected === NONE ? ", the most uneven" : event.hasStacks ? " with all that it calls" : "";
  const caption =
    `${what}, from ${units.names[compared[0]]} to ${units.names[compared.at(-1)]}. The line is the mean, ` +
    `${formatCost(event, mean)}; ${state.unitName(outlier)} has ${formatCost(event, costs[outlier])}.`;
  return [
    h("p.caption", {}, h("b", {}, state.shortNameOf(number)), caption),
    h(
      isLabelled ? "div.bars.labelled" : "div.bars",
      {},
      bars,
      h("span.mean", { style: { bottom: height(mean) } }),
    ),
  ];
}

function chargedMarks({ chargedTo, size }, number) {
  const marks = new Uint8Array(size);
  for (let node = 1; node < size; node++) marks[node] = chargedTo[node] === number;
  return marks;
}
