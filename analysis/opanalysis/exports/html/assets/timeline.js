// The timeline panel: a strip for each side, on which the reader selects a range of bars.

addPanel({
  id: "timeline",
  title: "Timeline",
  mount(state, body, tools) {
    const { sides } = state.data;
    if (sides.every((side) => side.bars.length === 1)) {
      const text = sides[0].isCoarse
        ? "There are too many stacks to divide by time. Export fewer ranks."
        : "All samples lie in one time slice. To divide them, sample with a shorter --slice.";
      fill(tools, h("span.muted", {}, text));
      return;
    }
    const [hint, legend, strips] = [h("span.muted"), h("div.legend"), h("div.strips")];
    const wholeRange = () => state.set({ ranges: sides.map(() => null) });
    const reset = h("button", { onclick: wholeRange }, "Whole range");
    const layerings = ["function", "category", "image"].map((name) => [name, `By ${name}`]);
    fill(tools, hint, reset, switcher(state, "layering", "Stacking", layerings));
    const gutters = state.across ? [h("div.gutter"), h("div.gutter.optional")] : [];
    fill(body, legend, h("div.track", {}, gutters[0], strips, gutters[1]));
    sides.forEach((_, side) => mountStrip(state, side, strips));
    state.watch(["ranges"], () => {
      reset.hidden = state.isWholeRange;
      fill(
        hint,
        state.isWholeRange ? "Drag to select a range" : !state.isComparison && rangeText(state, 0),
      );
    });
    state.watch(["event", "layering", "theme", "selected"], () =>
      fill(legend, timelineLegend(state)),
    );
  },
});

function layerSwatch({ colors, layering }, { names, colorOf }, layer) {
  return layering === "category"
    ? categorySwatch(colors, names[layer])
    : swatch(colorOf(colors, layer));
}

function timelineLegend(state) {
  const { layering, selected, data } = state;
  const layers = layersOf(state, layering);
  const totals = data.sides.flatMap((_, side) => barTotals(state, side, layering));
  const entries = layers.names.map((name, layer) => {
    if (!totals.some((bar) => bar.layers[layer])) return null;
    const number = layers.numbers?.[layer];
    const parts = [
      layerSwatch(state, layers, layer),
      fitName(name, 6 * 36, (text) => 6 * text.length),
    ];
    if (number === undefined) return h("span", {}, parts);
    const onclick = () => state.set({ selected: selected === number ? NONE : number });
    return h("button.plain", { onclick, title: state.nameOf(number) }, parts);
  });
  return [
    entries,
    selected !== NONE && h("span", {}, h("span.swatch.line"), "the selected function"),
  ];
}

/** A button for each phase, above its bars. */
function phaseButtons(state, side, axis, choose) {
  const phases = phasesOf(state, side);
  const button = ({ range, name }) => {
    const [left, right] = [axis.places[range[0]][0], axis.places[range[1]][1]];
    const isChosen = isSame(range, state.ranges[side]);
    return h(
      "button",
      {
        style: { left: `${100 * left}%`, width: `${100 * (right - left)}%` },
        title: `A phase of ${name}`,
        "aria-pressed": isChosen,
        onclick: () => choose(isChosen ? null : range),
      },
      h("bdi", {}, withoutParameters(name)),
    );
  };
  return phases.length > 1 && phases.map(button);
}

function rangeText(state, side) {
  const { bars } = state.data.sides[side];
  const [first, last] = state.rangeOf(side);
  return formatSpan(bars[first][0], bars[last][1]);
}

function mountStrip(state, side, body) {
  const axis = new TimeAxis(state.data.sides[side]);
  const lastBar = axis.bars.length - 1;
  const canvas = h("canvas.strip", {
    tabindex: 0,
    role: "application",
    "aria-label": "Timeline. The arrow keys select a bar, with Shift a range, and Escape all.",
  });
  const caption = state.isComparison && h("p.caption");
  const phases = h("div.phases", { role: "group", "aria-label": "Phases" });
  body.append(...[caption, phases, canvas].filter(Boolean));

  // A selection runs from where it began to where it was last moved.
  let [anchor, head] = [0, 0];
  // The moves of one drag, or a run of keys, are one step.
  let [drag, lastStep] = [null, null];
  const paint = () => paintTimeline(canvas, state, side, axis);
  const choose = (range, step = null) => {
    if (isSame(range, state.ranges[side])) return;
    lastStep = step;
    state.set({ ranges: state.ranges.map((other, at) => (at === side ? range : other)) }, step);
  };
  const select = (from, to) => {
    [anchor, head] = [from, to].map((bar) => clamp(bar, 0, lastBar));
    choose(
      Math.abs(anchor - head) === lastBar ? null : [Math.min(anchor, head), Math.max(anchor, head)],
      drag ?? canvas,
    );
  };
  const placeOf = (event) =>
    (event.clientX - canvas.getBoundingClientRect().left) / canvas.clientWidth;

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    const bar = axis.nearestBar(placeOf(event));
    canvas.setPointerCapture(event.pointerId);
    drag = {};
    tooltip.hide();
    select(event.shiftKey && state.ranges[side] ? anchor : bar, bar);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (drag) select(anchor, axis.nearestBar(placeOf(event)));
    else tooltip.show(event, describeMoment(state, side, axis, placeOf(event)));
  });
  canvas.addEventListener("lostpointercapture", () => (drag = null));
  canvas.addEventListener("pointerleave", () => tooltip.hide());
  // Its first click has selected a bar, which is no step of its own.
  canvas.addEventListener("dblclick", () => choose(null, lastStep));
  canvas.addEventListener("keydown", (event) => {
    const move = (step) => {
      if (!state.ranges[side]) select(...Array(2).fill(step > 0 ? 0 : lastBar));
      else select(event.shiftKey ? anchor : head + step, head + step);
    };
    dispatchKey(event, {
      ArrowLeft: () => move(-1),
      ArrowRight: () => move(1),
      Escape: () => choose(null),
    });
  });

  state.watch([...SCOPE, "theme", "layering", "selected"], paint);
  state.watch(SCOPE, () => {
    const range = state.rangeOf(side);
    if (
      !drag &&
      !isSame(
        range,
        [anchor, head].sort((a, b) => a - b),
      )
    )
      [anchor, head] = range;
    const focused = [...phases.children].indexOf(document.activeElement);
    fill(phases, phaseButtons(state, side, axis, choose)).children[focused]?.focus();
    const about = ` ${state.data.sides[side].name} · ${rangeText(state, side)}`;
    if (caption) fill(caption, h("b", {}, sideLabel(side)), about);
  });
  onWidthChange(canvas, paint);
}

function describeMoment(state, side, axis, place) {
  const gap = axis.gaps.find(
    ([start, end]) => axis.place(start) <= place && place <= axis.place(end),
  );
  if (gap) {
    return [
      h("b", {}, `Sampling was off for ${formatDuration(gap[1] - gap[0])}`),
      h("p.muted", {}, formatSpan(...gap)),
    ];
  }
  const bar = axis.nearestBar(place);
  const [start, end] = axis.places[bar];
  if (place < start - 0.003 || place > end + 0.003)
    return h("b", {}, "Sampling was on, and found nothing selected");
  const { samples, cost, layers: costs } = barTotals(state, side, state.layering)[bar];
  const layers = layersOf(state, state.layering);
  const rate = formatRate(state.event, cost, axis.lengths[bar]);
  const parts = layers.names.map(
    (name, layer) =>
      costs[layer] && [formatShare(costs[layer] / cost), [layerSwatch(state, layers, layer), name]],
  );
  return [
    h("b", {}, formatSpan(...axis.bars[bar])),
    h("p.muted", {}, `${several(samples, "sample")} · ${rate}`),
    factList(parts),
  ];
}
