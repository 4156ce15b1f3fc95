// The annotated source of the hottest functions.

addPanel({
  id: "source",
  title: "Source",
  isHalf: (data) => data.source.functions.length > 0,
  mount(state, body, tools) {
    const { functions, notes } = state.data.source;
    const why = notes.map((note) => h("li", {}, sentence(note)));
    if (!functions.length) {
      fill(tools, h("span.muted", {}, "None to show"));
      fill(body, why.length > 0 && h("ul.notes", {}, why));
      return;
    }
    const menu = h("select", { "aria-label": "Function" });
    const scroller = h("div.scroller", { tabindex: 0 });
    const status = h("p.status");
    fill(tools, menu);
    fill(body, scroller, status);

    const shareOf = (one) => (one.counts[state.event.name]?.percent ?? 0) / 100;
    let offered = [];
    let chosen = null;
    menu.addEventListener("change", () => {
      chosen = offered[menu.selectedIndex];
      state.set({ selected: chosen.function });
      show();
    });

    function show() {
      const { selected } = state;
      const holds = (one) => one.listings.some((listing) => listing.function === selected);
      const owners = offered.filter((one) => one.function === selected);
      const found = owners.includes(chosen) ? chosen : (owners[0] ?? offered.find(holds));
      const isFunction = state.data.functions.kinds[selected] === Kind.FUNCTION;
      chosen = found ?? (offered.includes(chosen) ? chosen : offered[0]);
      menu.selectedIndex = found || !isFunction ? offered.indexOf(chosen) : -1;
      if (menu.selectedIndex < 0) {
        const lacking = isFunction ? state.shortNameOf(selected) : state.event.name;
        const rule = h(
          "li",
          {},
          "The page holds the source of the functions with the most samples of their own, if they have debug data.",
        );
        fill(
          scroller,
          h("div.empty", {}, h("b", {}, `No source for ${lacking}`), h("ul.notes", {}, rule)),
        );
        return;
      }
      const listings = chosen.listings.filter(shareOf);
      const hottest = Math.max(
        ...listings.map(({ lines }) =>
          lines.reduce((most, line) => Math.max(most, shareOf(line)), 0),
        ),
      );
      const made = listings.map((listing) => sourceListing(listing, state.event, hottest));
      fill(scroller, made);
      scrollToHottest(
        scroller,
        made[
          Math.max(
            listings.findIndex((listing) => listing.function === selected),
            0,
          )
        ],
      );
    }

    state.watch(["event"], () => {
      offered = functions.filter(shareOf).sort((a, b) => shareOf(b) - shareOf(a));
      fill(
        menu,
        offered.map((one) =>
          h("option", {}, `${formatShare(shareOf(one))}  ${state.shortNameOf(one.function)}`),
        ),
      );
    });
    state.watch(["event", "selected"], show);
    state.watch(["ranges"], () => {
      const side = state.isComparison ? " of the new side" : "";
      fill(
        status,
        `Shares of all samples${side}${state.isWholeRange ? "" : ", whatever range is selected"}.`,
      );
    });
    if (notes.length) {
      body.append(
        h(
          "details",
          {},
          h("summary", {}, `${several(notes.length, "note")} on missing or doubtful source`),
          h("ul.notes", {}, why),
        ),
      );
    }
  },
});

function sourceListing({ name, file, inlined, lines }, event, hottest) {
  const rows = lines.map(({ line, text, counts }, at) => {
    const { percent = 0, samples = 0 } = counts[event.name] ?? {};
    const heat = percent / 100 / (hottest || 1);
    const follows = at === 0 || lines[at - 1].line === line - 1;
    const row = h(
      follows ? "tr" : "tr.jump",
      { "data-heat": heat },
      h("td.number", {}, samples > 0 && formatShare(percent / 100)),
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
  const rows = [...listing.querySelectorAll("tr")];
  const row = rows.reduce((best, one) =>
    Number(one.dataset.heat) > Number(best.dataset.heat) ? one : best,
  );
  scroller.scrollTop +=
    row.getBoundingClientRect().top -
    scroller.getBoundingClientRect().top -
    scroller.clientHeight / 2;
}
