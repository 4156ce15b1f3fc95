// The top of the page: what was profiled, the choice of event, and the figures of the range.

function pageHeader(state, address) {
  const { sides, events } = state.data;
  const title = sides.map((side) => side.name || "profile").join(" → ");
  document.title = `${title} · opctl`;
  const hosts = [...new Set(sides.flatMap((side) => side.hosts))];
  const figures = h("div.figures");
  state.watch(SCOPE, () => fill(figures, headlineFigures(state)));
  const { bars } = sides.at(-1);
  const about = [
    hosts.length > 3 ? several(hosts.length, "host") : hosts.join(", "),
    !state.isComparison && `${formatSpan(bars[0][0], bars.at(-1)[1])} ${zoneName(bars[0][0])}`,
  ];
  const flipTheme = () => state.set({ theme: state.theme === "dark" ? "light" : "dark" });
  return h(
    "header.top",
    {},
    h(
      "div.identity",
      {},
      h("h1", {}, h("span.brand", {}, "opctl"), title),
      h("p.muted", {}, about.filter(Boolean).join(" · ")),
    ),
    figures,
    h(
      "div.tools",
      {},
      events.length > 1 &&
        switcher(
          state,
          "event",
          "Event",
          events.map((event) => [event, event.name]),
        ),
      h(
        "button",
        { onclick: () => saveView(address.view), title: "Save a copy that opens on this view" },
        "Save view",
      ),
      h("button.theme", {
        onclick: flipTheme,
        "aria-label": "Light or dark",
        title: "Light or dark",
      }),
    ),
  );
}

function headlineFigures(state) {
  const { event, sums, data } = state;
  const figure = (label, value, isAlarming = false) =>
    h(`div.figure${isAlarming ? ".alarming" : ""}`, {}, h("b", {}, value), h("span", {}, label));
  const each = (format) => sums.map(format).join(" → ");
  const truncated = data.functions.kinds.indexOf(Kind.TRUNCATED);
  const truncatedShare = ({ samples }) =>
    (samples.functionTotal[truncated] ?? 0) / (samples.all || 1);
  const missing = data.sides.reduce(
    (sum, { accounting }) => sum + accounting.dropped + accounting.lost,
    0,
  );
  const isMachineWide = data.sides.some(
    (side) => side.isMachineWide && side.accounting.dropped + side.accounting.lost > 0,
  );
  const scope = isMachineWide ? ", machine-wide" : "";
  const toAccounting = (child) =>
    h("button.plain", { onclick: () => showPanel("accounting") }, child);
  return [
    figure(
      "samples",
      each(({ samples }) => formatCount(samples.all)),
    ),
    figure(
      event.name,
      each(({ cost }) => formatCost(event, cost.all)),
    ),
    state.isComparison &&
      figure("change of cost", formatGrowth(sums[0].cost.all, sums[1].cost.all)),
    event.hasStacks &&
      figure(
        "truncated stacks",
        each((sum) => formatShare(truncatedShare(sum))),
        sums.some((sum) => truncatedShare(sum) > 0.05),
      ),
    missing > 0 && toAccounting(figure(`dropped or lost${scope}`, formatCount(missing), true)),
    data.warnings.length > 0 &&
      toAccounting(
        figure(data.warnings.length > 1 ? "warnings" : "warning", data.warnings.length, true),
      ),
  ];
}
