// Draws one side's timeline: the rate of the event in each bar, stacked in layers.

const AXIS_HEIGHT = 20;
const SCALE_HEIGHT = 16;

function paintTimeline(canvas, state, side, axis) {
  const { colors, layering, selected } = state;
  const [totals, range] = [barTotals(state, side, layering), state.ranges[side]];
  const { names, colorOf } = layersOf(state, layering);
  const width = canvas.clientWidth;
  const floor = state.isComparison ? 60 : 80;
  const context = freshContext(canvas, width, floor + AXIS_HEIGHT);
  context.font = `11px ${colors.sans}`;
  const toPixel = (place) => Math.round(place * width);
  const peak = axis.peakRate(totals.map(({ cost }) => cost));
  const heightOf = (cost, bar) =>
    ((floor - SCALE_HEIGHT) * cost) / (Math.max(peak * axis.lengths[bar], totals[bar].cost) || 1);

  const paths = names.map(() => new Path2D());
  totals.forEach(({ layers }, bar) => {
    const [left, right] = axis.places[bar].map(toPixel);
    const span = Math.max(right - left - (right - left > 4), 1);
    let top = floor;
    layers.forEach((cost, layer) => {
      if (cost) paths[layer].rect(left, (top -= heightOf(cost, bar)), span, heightOf(cost, bar));
    });
  });
  paths.forEach((path, layer) => {
    if (layering === "category") return fillCategory(context, colors, names[layer], path);
    context.fillStyle = colorOf(colors, layer);
    context.fill(path);
  });
  if (selected !== NONE) {
    context.fillStyle = colors.text;
    costsOfFunction(state, side, selected).forEach((cost, bar) => {
      const [left, right] = axis.places[bar].map(toPixel);
      if (cost)
        context.fillRect(left, floor - heightOf(cost, bar) - 1, Math.max(right - left, 1), 2);
    });
  }
  const [from, to] = range ? [axis.places[range[0]][0], axis.places[range[1]][1]].map(toPixel) : [];
  if (range) {
    context.globalAlpha = 0.7;
    context.fillStyle = colors.surface;
    context.fillRect(0, 0, from, floor);
    context.fillRect(to, 0, width, floor);
    context.globalAlpha = 1;
  }
  for (const gap of axis.gaps) {
    const [left, right] = gap.map((time) => toPixel(axis.place(time)));
    paintGap(context, colors, left, Math.max(right - left, 1), floor, gap[1] - gap[0]);
  }

  context.fillStyle = colors.line;
  context.fillRect(0, floor, width, 1);
  for (let x = 0; x < width; x += 6) context.fillRect(x, SCALE_HEIGHT - 1, 3, 1);
  context.fillStyle = colors.muted;
  context.fillText(formatRate(state.event, peak, 1), 2, 7);
  for (const [place, label] of axis.ticks(90 / width)) {
    const half = context.measureText(label).width / 2;
    context.fillRect(Math.min(toPixel(place), width - 1), floor, 1, 4);
    context.fillText(label, clamp(toPixel(place), half, width - half) - half, floor + 13);
  }

  if (range) {
    context.fillStyle = context.strokeStyle = colors.accent;
    context.lineWidth = 2;
    context.strokeRect(
      from + 1,
      SCALE_HEIGHT - 2,
      Math.max(to - from - 2, 1),
      floor - SCALE_HEIGHT + 2,
    );
  }
}

function paintGap(context, colors, left, width, floor, duration) {
  const height = floor - SCALE_HEIGHT;
  context.save();
  context.beginPath();
  context.rect(left, SCALE_HEIGHT, width, height);
  context.clip();
  context.fillStyle = colors.sunken;
  context.fill();
  context.beginPath();
  for (let x = left - height; x < left + width; x += 7) {
    context.moveTo(x, floor);
    context.lineTo(x + height, SCALE_HEIGHT);
  }
  context.strokeStyle = colors.line;
  context.stroke();
  const fits = (text) => context.measureText(text).width + 8 < width;
  const label = [`off for ${formatDuration(duration)}`, "off"].find(fits);
  if (label) {
    context.fillStyle = colors.muted;
    context.textAlign = "center";
    context.fillText(label, left + width / 2, SCALE_HEIGHT + height / 2);
  }
  context.restore();
}
