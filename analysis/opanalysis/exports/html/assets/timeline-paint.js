// Draws one side's timeline: the rate of the event in each bar, stacked by image.

const AXIS_HEIGHT = 20;
const SCALE_HEIGHT = 16;

/** For each bar, its samples, its cost, and the cost of each coloured image and then the rest. */
function barTotals(state, side) {
  const { tree, colors, data } = state;
  const { starts, nodes, samples, events } = tree.cells[side];
  const layerOf = data.images.map(() => colors.named.length);
  colors.named.forEach((image, layer) => (layerOf[image] = layer));
  return data.sides[side].bars.map((_, bar) => {
    const totals = { samples: 0, cost: 0, layers: new Float64Array(colors.named.length + 1) };
    for (let cell = starts[bar]; cell < starts[bar + 1]; cell++) {
      totals.samples += samples[cell];
      totals.cost += events[cell];
      totals.layers[layerOf[data.functions.images[tree.functions[nodes[cell]]]]] += events[cell];
    }
    return totals;
  });
}

function paintTimeline(canvas, state, axis, totals, range) {
  const { colors } = state;
  const width = canvas.clientWidth;
  const floor = state.isComparison ? 60 : 80;
  const context = freshContext(canvas, width, floor + AXIS_HEIGHT);
  context.font = `11px ${colors.sans}`;
  const toPixel = (place) => Math.round(place * width);
  const lengths = axis.bars.map((bar) => axis.sampledIn(...bar) || 1);
  // The rate in a sliver of a time slice is mostly chance, and must not set the scale.
  const usual = [...lengths].sort((a, b) => a - b)[lengths.length >> 1];
  const rates = totals.map(({ cost }, bar) => cost / lengths[bar]);
  const peak =
    Math.max(...rates.filter((_, bar) => lengths[bar] > usual / 10)) || Math.max(...rates);

  const [from, to] = range ? [axis.places[range[0]][0], axis.places[range[1]][1]].map(toPixel) : [];
  totals.forEach(({ layers }, bar) => {
    const [left, right] = axis.places[bar].map(toPixel);
    context.globalAlpha = range && (bar < range[0] || bar > range[1]) ? 0.3 : 1;
    let top = floor;
    layers.forEach((cost, layer) => {
      const height =
        ((floor - SCALE_HEIGHT) * cost) / lengths[bar] / (Math.max(peak, rates[bar]) || 1);
      context.fillStyle = colors.solid(colors.named[layer] ?? NONE);
      context.fillRect(
        left,
        (top -= height),
        Math.max(right - left - (right - left > 4), 1),
        height,
      );
    });
  });
  context.globalAlpha = 1;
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
