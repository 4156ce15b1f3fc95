// How unevenly each symbol's cost falls on the ranks or the hosts.

const MOST_UNIT_BARS = 160;

addPanel({
  id: "imbalance",
  title: "Imbalance",
  isWanted: (data) => data.events.some((event) => Object.keys(event.imbalance ?? {}).length),
  mount(state, body, tools) {
    const kinds = ["rank", "host"].filter((kind) =>
      state.data.events.some((event) => event.imbalance[kind]),
    );
    state.across = kinds[0];
    const [count, chart, note] = [h("span.muted"), h("div.units"), h("p.status")];
    const choices = kinds.map((kind) => [kind, kind === "rank" ? "Ranks" : "Hosts"]);
    fill(tools, count, kinds.length > 1 && switcher(state, "across", "Compare", choices));
    body.append(chart);
    const table = new SortableTable(body, (row) => state.set({ selected: row.function }));
    body.append(note);
    const current = () =>
      state.event.imbalance[state.across] ?? { units: [], rows: [], symbols: 0 };

    state.watch(["event", "across", "query"], () => {
      const { units, rows, symbols } = current();
      const found = rows.filter((row) => !state.matches || state.matches[row.function]);
      const part = found.length < symbols ? `${formatCount(found.length)} of ` : "";
      fill(count, `${part}${several(symbols, "symbol")}, ${several(units.length, state.across)}`);
      table.show(spreadColumns(state, units, rows), found, "Excess");
      fill(note, "Each symbol's own cost over the whole span. * Beyond sampling noise.");
    });
    state.watch(["event", "across", "selected"], () => {
      const { units, rows } = current();
      const row = rows.find((one) => one.function === state.selected) ?? rows[0];
      table.mark(row);
      fill(chart, row && unitChart(state, units, row));
    });
  },
});

function spreadColumns(state, units, rows) {
  const largest = Math.max(1, ...rows.map((row) => row.max));
  const place = (cost) => `${(100 * cost) / largest}%`;
  const amount = (title, key, hint, classes) => ({
    title,
    hint,
    classes,
    value: (row) => row[key],
    cell: (row) => formatCost(state.event, row[key]),
  });
  const outlier = (row) => {
    if (row.outlier === null) return "";
    const side = row.costs[row.outlier] > row.mean ? "high" : "low";
    const text = `${units[row.outlier]} ${side}`;
    return row.is_significant
      ? h(side === "high" ? "span.grew" : "span.shrank", { title: text }, `${text} *`)
      : h("span.muted", { title: text }, text);
  };
  return [
    amount("Excess", "excess", "The maximum less the mean: what evening it out could save"),
    amount("Min", "min", "With no sample in the symbol, the cost is 0", ".optional"),
    amount("Mean", "mean", null, ".optional"),
    amount("Max", "max", null, ".optional"),
    {
      title: "Range",
      hint: "From the minimum to the maximum, with a mark at the mean",
      classes: ".optional",
      value: (row) => row.max - row.min,
      cell: (row) =>
        h(
          "span.range",
          {},
          h("span.extent", { style: { left: place(row.min), width: place(row.max - row.min) } }),
          h("span.middle", { style: { left: place(row.mean) } }),
        ),
    },
    {
      title: "Outlier",
      hint: "The furthest from the mean",
      isText: true,
      classes: ".outlier",
      value: (row) => row.outlier ?? Infinity,
      cell: outlier,
    },
    ...nameColumns(state).map((column) => ({
      ...column,
      value: (row) => column.value(row.function),
      cell: (row) => column.cell(row.function),
    })),
  ];
}

/** A bar for each unit. Where they are too many, for the furthest from the mean of a few. */
function unitChart(state, units, row) {
  const step = Math.ceil(units.length / MOST_UNIT_BARS);
  const distance = (unit) => Math.abs(row.costs[unit] - row.mean);
  const height = (cost) => `${(100 * cost) / (row.max || 1)}%`;
  const bars = [];
  for (let first = 0; first < units.length; first += step) {
    let unit = first;
    for (let other = first; other < Math.min(first + step, units.length); other++) {
      if (other === row.outlier || (unit !== row.outlier && distance(other) > distance(unit))) {
        unit = other;
      }
    }
    bars.push(
      h(
        unit === row.outlier && row.is_significant ? "span.unit.apart" : "span.unit",
        { title: `${units[unit]}: ${formatCost(state.event, row.costs[unit])}` },
        h("span", { style: { height: height(row.costs[unit]) } }),
      ),
    );
  }
  const mean = `; the line is the mean, ${formatCost(state.event, row.mean)}`;
  return [
    h(
      "p.caption",
      {},
      h("b", {}, state.shortNameOf(row.function)),
      h("span.muted", {}, ` from ${units[0]} to ${units.at(-1)}${mean}`),
    ),
    h("div.bars", {}, bars, h("span.mean", { style: { bottom: height(row.mean) } })),
  ];
}
