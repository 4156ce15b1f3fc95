// The table of symbols.

addPanel({
  id: "symbols",
  title: "Symbols",
  isHalf: () => true,
  mount(state, body, tools) {
    const table = new SortableTable(body, (number) =>
      state.set({ selected: state.selected === number ? NONE : number }),
    );
    const count = h("span.muted");
    const focusButton = (label, inverted) => {
      const onclick = () => {
        state.set({ focus: state.selected, inverted });
        document.getElementById("flame").scrollIntoView({ block: "nearest" });
      };
      return h(
        "button",
        { onclick, title: `Graph the ${label.toLowerCase()} of the selected symbol` },
        label,
      );
    };
    const buttons = [focusButton("Callers", true), focusButton("Callees", false)];
    const note = h("p.status");
    fill(tools, count, buttons);
    if (state.isComparison) body.append(note);

    state.watch(["event", "ranges", "query"], () => {
      const { matches, sums, data } = state;
      const sampled = [...data.functions.names.keys()].filter(
        (number) =>
          data.functions.kinds[number] === Kind.FUNCTION &&
          sums.some(({ samples }) => samples.functionTotal[number]),
      );
      const rows = matches ? sampled.filter((number) => matches[number]) : sampled;
      fill(
        count,
        (matches ? `${formatCount(rows.length)} of ` : "") + several(sampled.length, "symbol"),
      );
      const numbers = state.isComparison ? changeColumns(state) : costColumns(state);
      const usual = !state.isComparison ? "Self" : state.event.view === "cost" ? "Cost" : "Change";
      table.show([...numbers, ...nameColumns(state)], rows, usual);
      if (state.isComparison) fill(note, changeNotes(state));
    });
    state.watch(["selected", "event"], () => {
      table.mark(state.selected);
      for (const button of buttons) {
        button.hidden = !state.event.hasStacks;
        button.disabled = state.selected === NONE;
      }
    });
  },
});

function nameColumns(state) {
  const { images } = state.data.functions;
  return [
    {
      title: "Symbol",
      isText: true,
      classes: ".widest",
      value: (number) => state.nameOf(number).toLowerCase(),
      cell: (number) => h("span.name", { title: state.nameOf(number) }, state.shortNameOf(number)),
    },
    {
      title: "Image",
      isText: true,
      classes: ".optional",
      value: (number) => state.imageOf(number).label.toLowerCase(),
      cell: (number) => [
        swatch(state.colors.solid(images[number])),
        h("span.muted", { title: state.imageOf(number).path }, state.imageOf(number).label),
      ],
    },
  ];
}

function costColumns({ sums: [{ cost, samples }], event }) {
  const shares = (title, hint, costs) => {
    const largest = costs.reduce((most, one) => Math.max(most, one), 0) / cost.all;
    return {
      title,
      hint,
      value: (number) => costs[number],
      cell: (number) => shareCell(costs[number] / cost.all, largest),
    };
  };
  return [
    shares("Self", "In the function's own code", cost.functionSelf),
    event.hasStacks &&
      shares("Total", "With all that it calls; recursion counts once", cost.functionTotal),
    {
      title: "Samples",
      hint: "In the function's own code",
      classes: event.hasStacks ? ".optional" : "",
      value: (number) => samples.functionSelf[number],
      cell: (number) => formatCount(samples.functionSelf[number]),
    },
  ].filter(Boolean);
}

function changeColumns({ sums, event, isWholeRange }) {
  const costOf = (side, number, part = "functionTotal") => sums[side].cost[part][number];
  const shareOf = (side, number, part) => costOf(side, number, part) / (sums[side].cost.all || 1);
  const marks = new Map([
    ...(isWholeRange ? event.significant : []).map((number) => [number, "*"]),
    ...event.unpaired.map((number) => [number, "?"]),
  ]);
  // Only what was tested is marked and tinted: a share moves whenever another function does.
  const isByCost = event.view === "cost";
  const tinted = (change, text) =>
    h(change > 0 ? "span.grew" : change < 0 ? "span.shrank" : "span.muted", {}, text);
  const mark = (number) => h("span.mark", {}, marks.get(number));
  const changes = (title, hint, part, isMarked) => {
    const change = (number) => shareOf(1, number, part) - shareOf(0, number, part);
    const cell = (number) => [
      tinted(isByCost ? 0 : Math.round(change(number) * 1e4), formatPoints(change(number))),
      isMarked && mark(number),
    ];
    return { title, hint, cell, value: (number) => Math.abs(change(number)) };
  };
  const growth = (number) => costOf(1, number) - costOf(0, number);
  return [
    ...[0, 1].map((side) => ({
      title: sideLabel(side),
      hint: event.hasStacks ? "Share, with all that it calls" : "Share",
      classes: side ? "" : ".optional",
      value: (number) => shareOf(side, number),
      cell: (number) => formatShare(shareOf(side, number)),
    })),
    changes("Change", "Of that share, in percentage points", "functionTotal", !isByCost),
    event.hasStacks && {
      ...changes(
        "Self",
        "Change of the share of its own code, in percentage points",
        "functionSelf",
      ),
      classes: ".optional",
    },
    {
      title: "Cost",
      hint: "Change of cost, which compares only if both sides did the same work",
      classes: isByCost ? "" : ".optional",
      value: (number) => Math.abs(growth(number)),
      cell: (number) => [
        tinted(
          isByCost && (!isWholeRange || marks.get(number) === "*") ? growth(number) : 0,
          formatGrowth(costOf(0, number), costOf(1, number)),
        ),
        isByCost && mark(number),
      ],
    },
  ].filter(Boolean);
}

function changeNotes({ isWholeRange, event }) {
  const noise = `sampling noise and a tolerance of ${event.tolerance}%`;
  const verdict = event.significant.length
    ? `* The change of ${event.view} exceeds ${noise}.`
    : `No change of ${event.view} exceeds ${noise}.`;
  return [
    h(
      "span",
      {},
      isWholeRange ? verdict : "Only the whole range is tested against sampling noise.",
    ),
    event.unpaired.length > 0 &&
      h("span", {}, "? An address in a build that the other side lacks."),
  ];
}
