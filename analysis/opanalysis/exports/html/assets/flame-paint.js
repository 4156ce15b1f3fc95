// Draws the rows of the flame graph that are in view.

const ROW_HEIGHT = 20;

/** A box's growth from the old side to the new, as a part of the whole; or 0 if it may be noise. */
function changeOf(state, box) {
  box.sides ??= [0, 1].map((side) => [box.sum(side, "cost"), box.sum(side, "samples")]);
  const wholes = state.sums.map(({ cost }) => cost.all || 1);
  const parts = box.sides.map(
    ([cost], side) => cost / (state.measure === "share" ? wholes[side] : Math.max(...wholes)),
  );
  const error = Math.hypot(...parts.map((part, side) => part / Math.sqrt(box.sides[side][1] || 1)));
  const slack = (Math.min(...parts) * state.event.tolerance) / 100 + 2 * error;
  return Math.abs(parts[1] - parts[0]) > slack ? parts[1] - parts[0] : 0;
}

/** Returns a function that gives each box its colour. */
function boxColoring(state, rows, zoomed) {
  const { colors, data } = state;
  if (!state.isComparison) {
    return (box) => colors.box(data.functions.images[box.number], box.number, box.isInlined);
  }
  // The floor keeps two profiles that hardly differ from being painted as if they did.
  let largest = (0.05 * zoomed.cost) / (state.sums[state.side].cost.all || 1) || 1;
  for (const row of rows.slice(zoomed.depth)) {
    for (const { box } of row) if (box) largest = Math.max(largest, Math.abs(changeOf(state, box)));
  }
  return (box) => colors.change(clamp(changeOf(state, box) / largest, -1, 1));
}

function paintFlames(context, state, { rows, zoomed, colorOf, scrollTop, height }) {
  const { colors, matches, selected, box: cursor } = state;
  const first = Math.floor(scrollTop / ROW_HEIGHT);
  const outlines = [];
  context.font = `12px ${colors.sans}`;
  rows.slice(first, first + Math.ceil(height / ROW_HEIGHT) + 1).forEach((row, index) => {
    const top = (first + index) * ROW_HEIGHT - scrollTop;
    for (const place of row) {
      const { box, crowd } = place;
      const left = Math.round(place.left);
      const span = Math.round(place.left + place.width) - left;
      const width = span > 2 ? span - 1 : span;
      const isFound = matches && (crowd ?? [box]).some(({ number }) => matches[number]);
      const isFaint = matches ? !isFound : box?.depth < zoomed.depth;
      if (crowd) {
        context.globalAlpha = 0.6;
        context.fillStyle = isFound ? colors.match : colors.line;
        context.fillRect(left, top + 6, width, ROW_HEIGHT - 13);
        continue;
      }
      context.globalAlpha = isFaint ? 0.3 : 1;
      context.fillStyle = isFound && !state.isComparison ? colors.match : colorOf(box);
      context.beginPath();
      context.roundRect(left, top, width, ROW_HEIGHT - 1, width > 8 ? 2.5 : 0);
      context.fill();
      context.globalAlpha = isFaint ? 0.75 : 1;
      context.fillStyle = isFaint || state.isComparison ? colors.text : colors.ink;
      if (state.isPython(box.number)) context.fillRect(left, top + ROW_HEIGHT - 3, width, 2);
      if (width > 28) paintLabel(context, state, box, left + 5, top + ROW_HEIGHT / 2, width - 9);
      if (selected !== NONE && box.number === selected) outlines.push([box, left, top, width]);
    }
  });
  context.globalAlpha = 1;
  for (const [box, left, top, width] of outlines) {
    context.strokeStyle = colors.text;
    context.lineWidth = 1;
    context.strokeRect(left + 0.5, top + 0.5, width - 1, ROW_HEIGHT - 2);
    if (box === cursor)
      paintCursor(context, colors, left - 1, top - 1, Math.max(width + 2, 9), ROW_HEIGHT + 1);
  }
}

function paintLabel(context, state, box, left, middle, room) {
  context.font = `${box.isInlined ? "italic " : ""}12px ${state.colors.sans}`;
  const widthOf = (text) => context.measureText(text).width;
  const name = state.shortNameOf(box.number);
  const text = fitName(name, room, widthOf);
  context.fillText(text, left, middle);
  if (text !== name || room - widthOf(name) < 70) return;
  const figure = boxFigure(state, box);
  context.globalAlpha *= 0.7;
  context.font = `11px ${state.colors.sans}`;
  context.fillText(figure, left + room - widthOf(figure), middle);
}

function boxFigure(state, box) {
  if (!state.isComparison) return `${((100 * box.cost) / state.sums[0].cost.all).toFixed(1)}%`;
  const change = changeOf(state, box);
  if (!change) return "";
  if (state.measure === "share") return signed(100 * change, 1);
  return formatSignedCost(state.event, box.sides[1][0] - box.sides[0][0]);
}
