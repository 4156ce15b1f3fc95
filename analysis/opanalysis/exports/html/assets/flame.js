// The flame graph's panel: its controls, its legend and its line of status.

addPanel({
  id: "flame",
  title: "Flame graph",
  mount(state, body, tools) {
    const legend = h("div.legend");
    const status = h("p.status", { "aria-live": "polite" });
    const unzoom = h("button", { onclick: () => view.zoomTo(view.root) }, "Reset zoom");
    const unfocus = h("button.chip", {
      onclick: () => state.set({ focus: NONE }),
      title: "Show all stacks again",
    });
    body.append(legend);
    const view = new FlameView(state, body, ({ zoomed, root, cursor }) => {
      unzoom.hidden = zoomed === root;
      fill(status, flameStatus(state, cursor));
    });
    body.append(status);
    fill(
      tools,
      unfocus,
      unzoom,
      state.isComparison && [
        switcher(state, "side", "Widths", [
          [0, "Old widths"],
          [1, "New widths"],
        ]),
        switcher(state, "measure", "Colours", [
          ["share", "By share"],
          ["cost", "By cost"],
        ]),
      ],
      switcher(state, "inverted", "Direction", [
        [false, "Top-down"],
        [true, "Inverted"],
      ]),
      searchBox(state, () => view.nextMatch()),
    );

    state.watch(["event", "ranges", "inverted", "focus", "side"], () => view.rebuild());
    state.watch(["theme", "measure"], () => view.recolor());
    state.watch(["query", "selected"], () => view.paint());
    state.watch(["theme", "event", "ranges", "measure"], () => fill(legend, flameLegend(state)));
    state.watch(["focus", "inverted"], () => {
      unfocus.hidden = state.focus === NONE;
      fill(
        unfocus,
        h(
          "span",
          {},
          `${state.inverted ? "Callers" : "Callees"} of ${state.shortNameOf(state.focus)}`,
        ),
        "×",
      );
    });
    window.addEventListener("resize", () => view.paint());
    onShortcut({ i: () => state.set({ inverted: !state.inverted }) });
  },
});

function onShortcut(keys) {
  document.addEventListener(
    "keydown",
    (event) => event.target.matches("input, select") || dispatchKey(event, keys),
  );
}

function searchBox(state, onEnter) {
  const input = h("input", {
    type: "search",
    placeholder: "Search  ( / )",
    title: "Part of a name, /a regular expression/, or image:NAME. Enter goes to the next match.",
    "aria-label": "Search",
    spellcheck: false,
    oninput: () => state.set({ query: input.value }),
    onkeydown: (event) =>
      dispatchKey(event, {
        Enter: onEnter,
        Escape: () => (state.query ? state.set({ query: "" }) : input.blur()),
      }),
  });
  const found = h("output");
  state.watch(["query", "event", "ranges", "side"], () => {
    if (input.value !== state.query) input.value = state.query;
    const { cost } = state.sums[state.side];
    const marked = state.matches && state.tree.sumMarked(cost, state.matches);
    fill(found, state.matches && (marked ? formatShare(marked / cost.all) : "no match"));
  });
  onShortcut({ "/": () => (input.focus(), input.select()) });
  return h("div.search", {}, input, found);
}

function flameLegend(state) {
  const { colors, data, event } = state;
  const flat =
    !event.hasStacks && h("span.muted", {}, "No call stacks: by application, image and symbol");
  if (state.isComparison) {
    const scale = [-1, -0.6, -0.25, 0, 0.25, 0.6, 1].map((strength) =>
      swatch(colors.change(strength)),
    );
    const [less, more] =
      state.measure === "share" ? ["smaller share", "larger share"] : ["costs less", "costs more"];
    return [h("span.scale", {}, less, h("span", {}, scale), more), flat];
  }
  const { functionSelf, all } = state.sums[0].cost;
  const costs = new Float64Array(data.images.length);
  functionSelf.forEach((cost, number) => (costs[data.functions.images[number]] += cost));
  const entries = colors.named
    .filter((image) => costs[image] >= all / 2000)
    .sort((a, b) => costs[b] - costs[a])
    .map((image) => {
      const { label, path } = data.images[image];
      const query = `image:${label}`;
      return h(
        "button.plain",
        {
          title: `${path}: the share of its own code`,
          onclick: () => state.set({ query: state.query === query ? "" : query }),
        },
        swatch(colors.solid(image)),
        label,
        h("span.muted", {}, `${((100 * costs[image]) / (all || 1)).toFixed(1)}%`),
      );
    });
  return [
    entries,
    flat,
    event.tree.inlined.includes(1) && h("em.muted", {}, "Inlined frames are in italics"),
  ];
}

function flameStatus(state, box) {
  if (!box.cost) return "There are no such samples in this range.";
  if (box.number === NONE) {
    const keys = [
      ["↑ ↓ ← →", "move"],
      ["Enter", "zoom"],
      ["Esc", "reset"],
      ["F", "focus"],
      ["I", "invert"],
    ];
    return [
      h("span", {}, "Click a box to zoom"),
      keys.map(([key, does]) => h("span.key", {}, h("kbd", {}, key), ` ${does}`)),
    ];
  }
  const figures = boxFigures(state, box).map(([label, text]) =>
    h("span", {}, `${label} `, h("span.value", {}, text)),
  );
  return [h("b.name", {}, state.shortNameOf(box.number)), figures];
}
