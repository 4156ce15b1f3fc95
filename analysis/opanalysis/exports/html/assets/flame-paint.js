// Draws the rows of the flame graph that are in view.

const ROW_HEIGHT = 20;

/** A box's growth from the old side to the new, as a part of the whole. */
function changeOf(state, box) {
  const [before, after] = (box.costs ??= [box.sum(0, "cost"), box.sum(1, "cost")]);
  const [allBefore, allAfter] = state.sums.map(({ cost }) => cost.all || 1);
  if (state.measure === "share") return after / allAfter - before / allBefore;
  return (after - before) / Math.max(allBefore, allAfter);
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

function paintFlames(context, state, { rows, zoomed, cursor, colorOf, scrollTop, height }) {
  const { colors, matches, selected } = state;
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
      if (width > 28) {
        context.globalAlpha = isFaint ? 0.75 : 1;
        context.fillStyle = isFaint || state.isComparison ? colors.text : colors.ink;
        paintLabel(context, state, box, left + 5, top + ROW_HEIGHT / 2, width - 9);
      }
      if (box === cursor || (selected !== NONE && box.number === selected)) {
        outlines.push([left, top, width, box === cursor ? 2 : 1]);
      }
    }
  });
  context.globalAlpha = 1;
  context.strokeStyle = colors.text;
  for (const [left, top, width, thickness] of outlines) {
    context.lineWidth = thickness;
    context.strokeRect(
      left + thickness / 2,
      top + thickness / 2,
      width - thickness,
      ROW_HEIGHT - 1 - thickness,
    );
  }
}

function paintLabel(context, state, box, left, middle, room) {
  const font = `${box.isInlined ? "italic " : ""}12px ${state.colors.sans}`;
  context.font = font;
  const name = state.shortNameOf(box.number).slice(0, room / 3);
  const needed = context.measureText(name).width;
  let text = name;
  for (
    let length = Math.floor((name.length * room) / needed);
    context.measureText(text).width > room;
    length--
  ) {
    if (length < 2) return;
    text = `${name.slice(0, length - 1)}…`;
  }
  context.fillText(text, left, middle);
  if (room - needed > 70) {
    const share = box.cost / state.sums[state.side].cost.all;
    const figure = state.isComparison
      ? signed(100 * changeOf(state, box), 1)
      : `${(100 * share).toFixed(1)}%`;
    context.globalAlpha *= 0.7;
    context.font = `11px ${state.colors.sans}`;
    context.fillText(figure, left + room - context.measureText(figure).width, middle);
  }
}
