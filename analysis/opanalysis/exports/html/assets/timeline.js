// The timeline panel: a strip for each side, on which the reader selects a range of bars.

addPanel({
  id: "timeline",
  title: "Timeline",
  mount(state, body, tools) {
    const { sides } = state.data;
    const hint = h("span.muted");
    const reset = h(
      "button",
      { onclick: () => state.set({ ranges: sides.map(() => null) }) },
      "Whole range",
    );
    fill(tools, hint, reset);
    if (sides.every((side) => side.bars.length === 1)) {
      fill(
        tools,
        h(
          "span.muted",
          {},
          "All samples lie in one time slice. To divide them, sample with a shorter --slice.",
        ),
      );
      return;
    }
    sides.forEach((_, side) => mountStrip(state, side, body));
    state.watch(["ranges"], () => {
      reset.hidden = state.isWholeRange;
      fill(
        hint,
        state.isWholeRange ? "Drag to select a range" : !state.isComparison && rangeText(state, 0),
      );
    });
  },
});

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
  body.append(...[caption, canvas].filter(Boolean));

  // A selection runs from where it began to where it was last moved.
  let [anchor, head] = [0, 0];
  let isDragging = false;
  const totals = () => state.derived(`bars ${side}`, [state.event], () => barTotals(state, side));
  const paint = () => paintTimeline(canvas, state, axis, totals(), state.ranges[side]);
  const choose = (range) => {
    if (String(range) === String(state.ranges[side])) return;
    state.set({ ranges: state.ranges.map((other, at) => (at === side ? range : other)) });
  };
  const select = (from, to) => {
    [anchor, head] = [from, to].map((bar) => clamp(bar, 0, lastBar));
    choose(
      Math.abs(anchor - head) === lastBar ? null : [Math.min(anchor, head), Math.max(anchor, head)],
    );
  };
  const placeOf = (event) =>
    (event.clientX - canvas.getBoundingClientRect().left) / canvas.clientWidth;

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    const bar = axis.nearestBar(placeOf(event));
    canvas.setPointerCapture(event.pointerId);
    isDragging = true;
    tooltip.hide();
    select(event.shiftKey && state.ranges[side] ? anchor : bar, bar);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (isDragging) select(anchor, axis.nearestBar(placeOf(event)));
    else tooltip.show(event, describeMoment(state, axis, totals(), placeOf(event)));
  });
  canvas.addEventListener("lostpointercapture", () => (isDragging = false));
  canvas.addEventListener("pointerleave", () => tooltip.hide());
  canvas.addEventListener("dblclick", () => choose(null));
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

  state.watch(["event", "ranges", "theme"], () => {
    paint();
    if (caption)
      fill(
        caption,
        h("b", {}, sideLabel(side)),
        ` ${state.data.sides[side].name} · ${rangeText(state, side)}`,
      );
  });
  onWidthChange(canvas, paint);
}

function describeMoment(state, axis, totals, place) {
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
  const { samples, cost, layers } = totals[bar];
  const { colors, data } = state;
  const rate = formatRate(state.event, cost, axis.sampledIn(...axis.bars[bar]) || 1);
  const parts = [...layers].map((part, layer) => {
    const image = colors.named[layer] ?? NONE;
    return (
      part && [
        [swatch(colors.solid(image)), data.images[image]?.label ?? "others"],
        formatShare(part / cost),
      ]
    );
  });
  return [
    h("b", {}, formatSpan(...axis.bars[bar])),
    h("p.muted", {}, `${several(samples, "sample")} · ${rate}`),
    factList(parts),
  ];
}
