// What became of every sample, and the export's warnings.

const FATES = ["stored", "filtered", "dropped", "lost"];

addPanel({
  id: "accounting",
  title: "Sample accounting",
  isHalf: (data) => data.source.functions.length === 0,
  mount({ data, isComparison }, body, tools) {
    fill(tools, h("span.muted", {}, `opctl ${data.version}`));
    const sides = data.sides.map((side, at) =>
      h(
        "div",
        {},
        isComparison && h("p.caption", {}, h("b", {}, sideLabel(at)), ` ${side.name}`),
        sideAccounting(side),
      ),
    );
    const warnings = data.warnings.map((warning) => h("li", {}, sentence(warning)));
    fill(
      body,
      h("div.sides", {}, sides),
      warnings.length > 0 && h("ul.warnings", { "aria-label": "Warnings" }, warnings),
    );
  },
});

function sideAccounting({
  accounting,
  isMachineWide,
  owner,
  stores,
  reasons,
  completeness,
  events,
  hosts,
  hostSet,
  selected,
  bars,
  gaps,
}) {
  const off = gaps.reduce((sum, [start, end]) => sum + end - start, 0);
  // The other fates have no owner, so one user's view does not know them.
  const fates = owner === null ? FATES : ["stored"];
  const parts = fates
    .filter((fate) => accounting[fate])
    .map((fate) => h(`span.${fate}`, { style: { flexGrow: accounting[fate] } }));
  const truncation = ({ event, samples, truncated }) => [
    "Truncated",
    `${formatCount(truncated)} of ${formatCount(samples)} stacks of ${event} (${formatShare(truncated / (samples || 1))})`,
  ];
  return [
    h("div.fates", {}, parts),
    h(
      "div.legend",
      {},
      fates.map((fate) =>
        h(
          "span",
          {},
          h(`span.swatch.${fate}`),
          h("b", {}, formatCount(accounting[fate])),
          ` ${fate}`,
        ),
      ),
    ),
    factList([
      ...stores.map((store) => ["Store", store]),
      owner !== null && ["Scope", `the samples of ${owner} alone`],
      owner === null && isMachineWide && ["Scope", "the counts above are machine-wide"],
      selected !== accounting.stored && [
        "Selected",
        `${several(selected, "sample")} of those stored`,
      ],
      ...reasons.map(([label, text]) => [label[0].toUpperCase() + label.slice(1), text]),
      ...completeness.map(truncation),
      ...events.map((event) => ["Event", event]),
      ["Span", `${formatSpan(bars[0][0], bars.at(-1)[1])} ${zoneName(bars[0][0])}`],
      gaps.length > 0 && [
        "Gaps",
        `sampling was off ${gaps.length > 1 ? `${gaps.length} times` : "once"}, for ${formatDuration(off)}`,
      ],
      hosts.length > 0 && [hosts.length > 1 ? "Hosts" : "Host", hostSet],
    ]),
  ];
}
