// The annotated source of the hottest functions, with the shares of the selected samples.

addPanel({
  id: "source",
  title: "Source",
  isHalf: (data) => data.source.functions.length > 0,
  mount(state, body, tools) {
    const { functions, notes } = state.data.source;
    const why = h(
      "ul.notes",
      {},
      notes.map((note) => h("li", {}, sentence(note))),
    );
    const side = state.isComparison ? " of the new side" : "";
    if (!functions.length) {
      fill(tools, h("span.muted", {}, `None${side} to show`));
      fill(body, notes.length > 0 && why);
      return;
    }
    const menu = h("select", { "aria-label": "Function" });
    const scroller = h("div.scroller", { tabindex: 0 });
    const doubts = `${several(notes.length, "note")} on missing or doubtful source${side}`;
    fill(tools, menu);
    fill(
      body,
      scroller,
      h(
        "p.status",
        {},
        `Shares of the selected samples${side}. Inlined code also counts at its call.`,
      ),
      notes.length > 0 && h("details", {}, h("summary", {}, doubts), why),
    );

    let [offered, chosen, shown] = [[], null, null];
    menu.addEventListener("change", () => {
      chosen = offered[menu.selectedIndex];
      state.set({ selected: chosen.function });
      show();
    });

    function show() {
      const { selected, line } = state;
      const lines = lineSums(state);
      const isChosen = offered.includes(chosen) && chosen.function === selected;
      chosen = isChosen ? chosen : selected === NONE ? offered[0] : sourceOf(state, selected);
      menu.selectedIndex = offered.indexOf(chosen);
      if (!chosen) return fill(scroller, noSource(state));
      const listings = chosen.listings.filter((listing) => lines.shareOf(listing));
      const hottest = largestOf(listings.map((one) => largestOf(one.lines.map(lines.shareAt))));
      const made = listings.map((listing) => sourceListing(state, listing, lines, hottest));
      fill(scroller, made);
      // A drag over the timeline must not move the text.
      if (isSame(shown, [chosen.function, selected, line])) return;
      shown = [chosen.function, selected, line];
      const own = listings.findIndex((listing) => listing.function === selected);
      scrollToHottest(scroller, made[Math.max(own, 0)]);
    }

    state.watch(SCOPE, () => {
      offered = sourcesInScope(state);
      fill(
        menu,
        offered.map((one) => h("option", {}, describeSource(state, one))),
      );
    });
    state.watch([...SCOPE, "selected", "line"], show);
  },
});

/** The selected samples of the lines, with the share of a line, a listing and a whole function. */
function lineSums(state) {
  const { data, event, sums } = state;
  const { rowSets, rowCount } = data.source;
  return state.derived("lines", [sums.at(-1)], () => {
    const columns = data.source.cells[data.events.indexOf(event)];
    const cells = state.derived("line cells", [columns], () => new Cells(columns));
    const groups = cells.groups(state.scopeOf(sums.length - 1));
    const [samples, cost] = ["samples", "cost"].map((column) => {
      const ofRows = new Float64Array(rowCount);
      cells.sum(groups, column, rowSets.length).forEach((sum, key) => {
        for (const row of rowSets[key]) ofRows[row] += sum;
      });
      return ofRows;
    });
    const shareAt = ({ row }) => cost[row] / (sums.at(-1).cost.all || 1);
    const shareOf = ({ lines }) => sumOf(lines.map(shareAt));
    const wholeShareOf = ({ listings }) =>
      sumOf(listings.filter((one) => !one.inlined).map(shareOf));
    return { samples, shareAt, shareOf, wholeShareOf };
  });
}

/** The functions that have source and selected samples, the heaviest first. */
function sourcesInScope(state) {
  const { functions } = state.data.source;
  if (!functions.length) return [];
  const { wholeShareOf } = lineSums(state);
  return functions.filter(wholeShareOf).sort((a, b) => wholeShareOf(b) - wholeShareOf(a));
}

/** The source of a function, or of one into which it was inlined. */
function sourceOf(state, number) {
  const offered = sourcesInScope(state);
  const holds = (one) => one.listings.some((listing) => listing.function === number);
  return offered.find((one) => one.function === number) ?? offered.find(holds);
}

/** Starts with the table's figure. The listing's is larger if code was inlined into it. */
function describeSource(state, source) {
  const { cost } = state.sums.at(-1);
  const self = formatShare(cost.functionSelf[source.function] / cost.all);
  const whole = formatShare(lineSums(state).wholeShareOf(source));
  const figure = self === whole ? self : `${self} (${whole} with inlined code)`;
  return `${figure}  ${state.shortNameOf(source.function)}`;
}

function noSource(state) {
  const lacking = state.selected === NONE ? "these samples" : state.shortNameOf(state.selected);
  const rule =
    "The page holds the source of the functions with the most samples of their own, " +
    "if they have debug data.";
  return h("div.empty", {}, h("b", {}, `No source for ${lacking}`), h("p", {}, rule));
}

function sourceListing(state, { function: number, name, file, inlined, lines }, sums, hottest) {
  const rows = lines.map((one, at) => {
    const { line, text } = one;
    const [share, samples] = [sums.shareAt(one), sums.samples[one.row]];
    const heat = share / (hottest || 1);
    const follows = at === 0 || lines[at - 1].line === line - 1;
    const isPicked = number === state.selected && line === state.line;
    const row = h(
      follows ? "tr" : "tr.jump",
      { "data-heat": heat, "aria-current": isPicked || null },
      h("td.number", {}, samples > 0 && formatShare(share)),
      h("td.number.muted.optional", {}, samples > 0 && formatCount(samples)),
      h("td.number.line", {}, line),
      text === null ? h("td.muted", {}, !line && "(no line)") : h("td.code", {}, text),
    );
    if (samples) row.style.background = `rgb(var(--heat) / ${0.07 + 0.33 * heat})`;
    return row;
  });
  const heading = h(
    "h3",
    {},
    inlined && h("span.name", {}, `inlined ${name} · `),
    file ?? "(no file)",
    file &&
      lines.every(({ text }) => text === null) &&
      h("span.lacking", {}, " · not found as compiled; see --source-dir"),
  );
  return h("div.listing", {}, heading, h("table", {}, h("tbody", {}, rows)));
}

function scrollToHottest(scroller, listing) {
  const hotter = (best, one) => (Number(one.dataset.heat) > Number(best.dataset.heat) ? one : best);
  const row =
    listing.querySelector("[aria-current]") ?? [...listing.querySelectorAll("tr")].reduce(hotter);
  scroller.scrollTop +=
    row.getBoundingClientRect().top -
    scroller.getBoundingClientRect().top -
    scroller.clientHeight / 2;
}
