// The ranks, threads or hosts against time. Each cell is stacked by category, as high as it is busy.

const HEAT_HEIGHT = 256;
// Below 8 pixels, a stack of categories is only stripes, and cannot be hatched.
const [LOWEST_HEAT_ROW, TALLEST_HEAT_ROW] = [8, 22];
const HEAT_LABEL_HEIGHT = 15;

addPanel({
  id: "heat-map",
  title: "Heat map",
  isWanted: (data) => Object.keys(data.units).length > 0,
  mount(state, body, tools) {
    const axis = new TimeAxis(state.data.sides[0]);
    const [legend, names, shares] = [h("div.legend"), h("div.gutter"), h("div.gutter.optional")];
    const canvas = h("canvas.heat", {
      tabindex: 0,
      role: "application",
      "aria-label": "Heat map. The arrow keys select a row, and Escape all.",
    });
    const note = h("p.status");
    fill(body, legend, h("div.track", {}, names, canvas, shares), note);
    fill(tools, unitControls(state));

    let map, rowHeight;
    const paint = () => paintHeatMap(canvas, state, axis, map.rows, rowHeight);
    state.watch([...SCOPE, "theme"], () => {
      map = heatRows(state);
      rowHeight = clamp(
        Math.floor(HEAT_HEIGHT / map.rows.length),
        LOWEST_HEAT_ROW,
        TALLEST_HEAT_ROW,
      );
      const labelled = labelledRows(state, map, rowHeight);
      const label = (at, text) =>
        h(
          map.rows[at].unit === state.unit ? "b" : "span",
          { style: { top: `${(at + 0.5) * rowHeight}px` } },
          text,
        );
      const used = state.data.categories.filter((_, at) => map.rows.some((row) => row.whole[at]));
      fill(
        names,
        labelled.map((at) => label(at, state.units.names[map.rows[at].unit])),
      );
      fill(
        shares,
        labelled.map((at) => label(at, describeRow(state, map.rows[at].whole))),
      );
      fill(
        legend,
        used.map((name) => h("span", {}, categorySwatch(state.colors, name), name)),
      );
      fill(note, heatNotes(state, map));
      paint();
    });
    onWidthChange(canvas, paint);

    const rowAt = ({ offsetY }) =>
      map.rows[clamp(Math.floor(offsetY / rowHeight), 0, map.rows.length - 1)];
    canvas.addEventListener("pointermove", (event) => {
      const bar = axis.nearestBar(event.offsetX / canvas.clientWidth);
      tooltip.show(event, describeHeatCell(state, axis, rowAt(event), bar));
    });
    canvas.addEventListener("pointerleave", () => tooltip.hide());
    canvas.addEventListener("click", (event) => toggleUnit(state, rowAt(event).unit));
    canvas.addEventListener("keydown", (event) => {
      const move = (by) => {
        const unit = state.unit === NONE ? 0 : state.unit + by;
        state.set({ unit: clamp(unit, 0, state.units.names.length - 1) }, canvas);
      };
      dispatchKey(event, {
        ArrowUp: () => move(-1),
        ArrowDown: () => move(1),
        PageUp: () => move(-map.step),
        PageDown: () => move(map.step),
        Escape: () => state.set({ unit: NONE }),
      });
    });
  },
});

function toggleUnit(state, unit) {
  state.set({ unit: state.unit === unit ? NONE : unit });
}

function unitControls(state) {
  const kinds = Object.keys(state.data.units);
  const menu = h("select.units", {
    "aria-label": "Rank, thread or host",
    onchange: () => state.set({ unit: menu.selectedIndex - 1 }),
  });
  state.watch(["across"], () => {
    fill(menu, new Option(`Every ${state.across}`));
    for (const unit of state.units.names.keys()) menu.append(new Option(state.unitName(unit)));
  });
  state.watch(["across", "unit"], () => (menu.selectedIndex = state.unit + 1));
  const choices = kinds.map((kind) => [kind, `${kind[0].toUpperCase()}${kind.slice(1)}s`]);
  return [kinds.length > 1 && switcher(state, "across", "Compare", choices), menu];
}

/** As many as have room for a label, starting with the selected one and the outlier. */
function labelledRows(state, { rows, outlier }, rowHeight) {
  const rowOf = (unit) => rows.findIndex((row) => row.unit === unit);
  const found = [];
  for (const at of [rowOf(state.unit), rowOf(outlier), ...rows.keys()]) {
    const hasRoom = (other) => Math.abs(at - other) * rowHeight >= HEAT_LABEL_HEIGHT;
    if (at !== NONE && found.every(hasRoom)) found.push(at);
  }
  return found.sort((a, b) => a - b);
}

/** The share of the largest category beside the application's, so that colour is not needed. */
function describeRow({ data }, whole) {
  const others = whole.map((cost, at) => (at === APPLICATION_CATEGORY ? 0 : cost));
  const all = sumOf(whole);
  const at =
    largestOf(others) >= all / 200 ? others.indexOf(largestOf(others)) : APPLICATION_CATEGORY;
  return all ? `${((100 * whole[at]) / all).toFixed(0)}% ${data.categories[at]}` : "no samples";
}

function heatNotes({ across, units, compared, data, event }, { step }) {
  const unsampled = units.names.length - compared.length;
  const notes = [
    `Click a ${across} to show it alone in every panel.`,
    step > 1 &&
      `Of ${several(compared.length, across)}, each row shows the one in ${step} ` +
        "that is furthest from the mean.",
    unsampled > 0 && `Left out: ${several(unsampled, across)} without ${event.name}.`,
    data.sides[0].isCoarse && "For narrower bars, export fewer ranks or a shorter time.",
  ];
  return notes.filter(Boolean).map((note) => h("span", {}, note));
}

function describeHeatCell(state, axis, { unit, bars }, bar) {
  const cost = sumOf(bars[bar]);
  const rate = formatRate(state.event, cost, axis.lengths[bar]);
  const parts = state.data.categories.map(
    (name, at) =>
      bars[bar][at] && [
        [categorySwatch(state.colors, name), name],
        formatShare(bars[bar][at] / cost),
      ],
  );
  return [
    h("b", {}, state.unitName(unit)),
    h("p.muted", {}, `${formatSpan(...axis.bars[bar])} · ${rate}`),
    factList(parts),
  ];
}

function paintHeatMap(canvas, state, axis, rows, rowHeight) {
  const { colors, data, unit } = state;
  const width = canvas.clientWidth;
  const context = freshContext(canvas, width, rows.length * rowHeight);
  const height = rowHeight - 2;
  const peak = largestOf(rows.map(({ bars }) => axis.peakRate(bars.map(sumOf))));
  const edges = axis.places.map((bar) => bar.map((place) => Math.round(place * width)));
  // One path for each category is far quicker than a fill for each cell.
  const paths = data.categories.map(() => new Path2D());
  context.fillStyle = colors.sunken;
  rows.forEach(({ bars }, row) => {
    context.fillRect(0, row * rowHeight, width, height);
    bars.forEach((costs, bar) => {
      const [left, right] = edges[bar];
      const scale = height / (Math.max(peak * axis.lengths[bar], sumOf(costs)) || 1);
      let top = row * rowHeight + height;
      costs.forEach((cost, at) => {
        if (cost)
          paths[at].rect(left, (top -= cost * scale), Math.max(right - left, 1), cost * scale);
      });
    });
  });
  data.categories.forEach((name, at) => fillCategory(context, colors, name, paths[at]));

  context.globalAlpha = 0.65;
  context.fillStyle = colors.surface;
  const [first, last] = state.rangeOf(0);
  context.fillRect(0, 0, edges[first][0], canvas.height);
  context.fillRect(edges[last][1], 0, width, canvas.height);
  context.globalAlpha = 1;
  const chosen = rows.findIndex((row) => row.unit === unit);
  if (chosen !== NONE) paintCursor(context, colors, 0, chosen * rowHeight - 4, width, height + 8);
}
