// The flame graph's panel: its controls, its legend and its line of status.

const MOST_LEGEND_IMAGES = 10;

addPanel({
  id: "flame",
  title: "Flame graph",
  mount(state, body, tools) {
    const [legend, status, chips] = [h("div.legend"), h("p.status"), h("div.tools")];
    body.append(legend);
    const view = new FlameView(state, body);
    body.append(status);
    fill(
      tools,
      chips,
      state.isComparison &&
        switcher(state, "side", "Widths", [
          [0, "Old widths"],
          [1, "New widths"],
        ]),
      switcher(state, "inverted", "Direction", [
        [false, "Top-down"],
        [true, "Inverted"],
      ]),
      searchBox(state, () => view.nextMatch()),
    );

    state.watch([...SCOPE, "theme", "measure"], () => fill(legend, flameLegend(state)));
    state.watch([...SCOPE, "focus", "side"], () => fill(status, flameStatus(view.root)));
    state.watch(["focus", "inverted", "zoom"], () => {
      const { focus, inverted, zoom } = state;
      const text = `${inverted ? "Callers" : "Callees"} of ${state.shortNameOf(focus)}`;
      fill(
        chips,
        focus !== NONE && chip(text, "Show all stacks again", () => state.set({ focus: NONE })),
        zoom.length > 0 && h("button", { onclick: () => view.select(view.root) }, "Reset zoom"),
      );
    });
    window.addEventListener("resize", () => view.paint());
    onShortcut({
      i: () => state.set({ inverted: !state.inverted }),
      f: () => (state.set({ focus: state.selected }), showPanel("flame")),
    });
  },
});

function onShortcut(keys) {
  document.addEventListener(
    "keydown",
    (event) => event.target.matches("input, select") || dispatchKey(event, keys),
  );
}

function searchBox(state, onEnter) {
  // Typing and deleting at the end are one step. Replacing the text begins another.
  let step = {};
  const oninput = () => {
    const [query, before] = [input.value, state.query];
    if (!query.startsWith(before) && !before.startsWith(query)) step = {};
    state.set({ query }, step);
  };
  const input = h("input", {
    type: "search",
    placeholder: "Search  ( / )",
    title: "Part of a name, /a regular expression/, or image:NAME. Enter goes to the next match.",
    "aria-label": "Search",
    spellcheck: false,
    oninput,
    onkeydown: (event) =>
      dispatchKey(event, {
        Enter: onEnter,
        Escape: () => (state.query ? state.set({ query: "" }) : input.blur()),
      }),
  });
  const found = h("output");
  state.watch([...SCOPE, "query", "side"], () => {
    const { tree, matches, side } = state;
    if (input.value !== state.query) input.value = state.query;
    if (!matches) return fill(found);
    const groups = tree.cells[side].groups(state.scopeOf(side));
    const [rest, marked] = tree.cells[side].sum(groups, "cost", 2, tree.holding(matches));
    fill(found, marked ? formatShare(marked / (rest + marked)) : "no match");
  });
  onShortcut({ "/": () => (input.focus(), input.select()) });
  return h("div.search", {}, input, found);
}

function flameLegend(state) {
  const { colors, data, event } = state;
  const flat =
    !event.hasStacks && h("span.muted", {}, "No call stacks: by application, image and symbol");
  const python =
    data.images.some(({ isPython }) => isPython) &&
    h("u.muted", {}, "Python's frames are underlined");
  if (state.isComparison) {
    const scale = [-1, -0.6, -0.25, 0, 0.25, 0.6, 1].map((strength) =>
      swatch(colors.change(strength)),
    );
    const [less, more] =
      state.measure === "share" ? ["smaller share", "larger share"] : ["costs less", "costs more"];
    return [h("span.scale", {}, less, h("span", {}, scale), more), python, flat];
  }
  const { functionSelf, all } = state.sums[0].cost;
  const costs = new Float64Array(data.images.length);
  functionSelf.forEach((cost, number) => (costs[data.functions.images[number]] += cost));
  const entries = colors.named
    .filter((image) => costs[image] >= all / 2000)
    .sort((a, b) => costs[b] - costs[a])
    .slice(0, MOST_LEGEND_IMAGES)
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
    python,
    event.tree.inlined.includes(1) && h("em.muted", {}, "Inlined frames are in italics"),
  ];
}

function flameStatus(root) {
  if (!root.cost) return "There are no such samples in the selection.";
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
