// The table of symbols.

addPanel({
  id: "symbols",
  title: "Symbols",
  isHalf: () => true,
  mount(state, body, tools) {
    const table = new FunctionTable(state, "symbolOrder", body);
    const count = h("span.muted");
    const focusButton = (label, inverted) => {
      const onclick = () => {
        state.set({ focus: state.selected, inverted });
        showPanel("flame");
      };
      const title = `Graph the ${label.toLowerCase()} of the selected symbol`;
      return h("button", { onclick, title }, label);
    };
    const buttons = [focusButton("Callers", true), focusButton("Callees", false)];
    const note = h("p.status");
    fill(tools, count, buttons);
    if (state.isComparison) body.append(note);

    state.watch([...SCOPE, "query", "measure", "theme"], () => {
      const { matches, sums, data, event } = state;
      const [first, last] = [sums[0], sums.at(-1)].map(({ samples }) => samples.functionTotal);
      const sampled = [];
      data.functions.kinds.forEach((kind, number) => {
        if (kind === Kind.FUNCTION && (first[number] || last[number])) sampled.push(number);
      });
      const rows = matches ? sampled.filter((number) => matches[number]) : sampled;
      const part = matches ? `${formatCount(rows.length)} of ` : "";
      fill(count, part + several(sampled.length, "symbol"));
      if (!state.isComparison) return table.show(costColumns(state), rows, "Self");
      const changes = new Changes(state);
      table.show(changes.columns, rows, event.hasStacks ? "Self" : "Change");
      fill(
        note,
        h("span", {}, changes.note),
        event.unpaired.length > 0 &&
          h("span", {}, "? An address in a build that the other side lacks."),
      );
    });
    state.watch(["selected", "event"], () => {
      for (const button of buttons) {
        button.hidden = !state.event.hasStacks;
        button.disabled = state.selected === NONE;
      }
    });
  },
});

function costColumns({ sums: [{ cost, samples }], event }) {
  const shares = (title, hint, costs) => {
    const largest = largestOf(costs) / cost.all;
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
