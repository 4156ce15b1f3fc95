// What the timeline's bars are stacked from, and the phases that their changes mark.

// Bars whose functions differ by this share of their cost, beyond noise, are of two phases.
const PHASE_DIFFERENCE = 0.3;
// A function with a smaller share does not lend a phase its name.
const LEAST_LEAD = 0.1;

/** The `names` of the layers, the layer of each node, and `colorOf(colors, layer)`. */
function layersOf(state, layering) {
  const { tree, data } = state;
  // Some `members` have a layer each, and the rest share the last.
  const layers = (members, count, memberOf) => {
    const layerOf = new Uint8Array(count).fill(members.length);
    members.forEach((member, layer) => (layerOf[member] = layer));
    const ofNode = new Uint8Array(tree.size);
    for (let node = 0; node < tree.size; node++) ofNode[node] = layerOf[memberOf(node)];
    return ofNode;
  };
  const makers = {
    function() {
      const numbers = leadingFunctions(tree);
      return {
        numbers,
        names: [...numbers.map((number) => state.shortNameOf(number)), "others"],
        ofNode: layers(numbers, tree.functionCount, (node) => tree.chargedTo[node]),
        colorOf: (colors, layer) => colors.series(layer < numbers.length ? layer : NONE),
      };
    },
    category: () => ({
      names: data.categories,
      ofNode: tree.categories,
      colorOf: (colors, layer) => colors.category(data.categories[layer]),
    }),
    image() {
      const images = state.colors.named.slice(0, TONES.length);
      const imageOf = (node) => data.functions.images[tree.functions[node]];
      return {
        names: [...images.map((image) => data.images[image].label), "others"],
        ofNode: layers(images, data.images.length, imageOf),
        colorOf: (colors, layer) => colors.solid(images[layer] ?? NONE),
      };
    },
  };
  return state.derived(`layers ${layering}`, [tree], makers[layering]);
}

/** Each cost is weighted by its share where it fell, so that a short phase gets its function. */
function leadingFunctions(tree) {
  const [weights, scratch] = [0, 1].map(() => new Float64Array(tree.functionCount));
  for (const cells of tree.cells) {
    for (const group of cells.groups()) {
      const whole = cells.total([group], "cost");
      const add = (number, cost) => (weights[number] += (cost * cost) / whole);
      cells.eachCost([group], tree.chargedTo, scratch, add);
    }
  }
  const least = largestOf(weights) / 1e4;
  return [...weights.keys()]
    .filter((number) => weights[number] > least)
    .sort((a, b) => weights[b] - weights[a])
    .slice(0, TONES.length);
}

/** For each bar of one side, the groups of the selected unit. */
function groupsOfBars(state, side) {
  const { tree, units, unit } = state;
  const cells = tree.cells[side];
  return state.derived(`groups of bars ${side}`, [tree, units, unit], () =>
    cells.groupsByBar(cells.groups({ units, unit }), state.data.sides[side].bars.length),
  );
}

/** For each bar, its `samples`, its `cost`, and the cost of each of the `layers`. */
function barTotals(state, side, layering) {
  const [cells, byBar] = [state.tree.cells[side], groupsOfBars(state, side)];
  const { names, ofNode } = layersOf(state, layering);
  return state.derived(`bars ${side} ${layering}`, [byBar], () =>
    byBar.map((groups) => {
      const layers = cells.sum(groups, "cost", names.length, ofNode);
      return { layers, cost: sumOf(layers), samples: cells.total(groups, "samples") };
    }),
  );
}

/** For each bar, the cost of a function with all that it calls. */
function costsOfFunction(state, side, number) {
  const [cells, byBar] = [state.tree.cells[side], groupsOfBars(state, side)];
  return state.derived(`function in bars ${side}`, [byBar, number], () =>
    byBar.map((groups) => cells.sum(groups, "cost", 2, state.holding(number))[1]),
  );
}

/** The run of bars with most of a function's cost, of those in which it has half its usual rate. */
function busiestRange(state, number) {
  const costs = costsOfFunction(state, 0, number);
  const usual = sumOf(costs.map((cost) => cost * cost)) / (sumOf(costs) || 1);
  let [best, run] = [{ cost: 0, range: null }, null];
  costs.forEach((cost, bar) => {
    run =
      cost > usual / 2
        ? { cost: cost + (run?.cost ?? 0), range: [run?.range[0] ?? bar, bar] }
        : null;
    if (run?.cost > best.cost) best = run;
  });
  return best.range;
}

/** Runs of bars with a like mix of functions, each with its `range` and the `name` of the largest. */
function phasesOf(state, side) {
  const { names } = layersOf(state, "function");
  const phases = [];
  barTotals(state, side, "function").forEach(({ layers, cost, samples }, bar) => {
    if (!cost) return;
    const last = phases.at(-1);
    const apart = (part, layer) => Math.abs(part / cost - last.layers[layer] / last.cost) / 2;
    const noise = 1 / Math.sqrt(Math.min(samples, last?.samples));
    if (last && sumOf(layers.map(apart)) < PHASE_DIFFERENCE + noise) {
      layers.forEach((part, layer) => (last.layers[layer] += part));
      last.cost += cost;
      last.samples += samples;
      last.range[1] = bar;
    } else {
      phases.push({ layers: layers.slice(), cost, samples, range: [bar, bar] });
    }
  });
  const named = [];
  for (const { layers, cost, range } of phases) {
    const most = largestOf(layers.slice(0, -1));
    const name = most < LEAST_LEAD * cost ? "many functions" : names[layers.indexOf(most)];
    const last = named.at(-1);
    // A bar or two before a phase of the same name are only where it began.
    if (last?.name === name && last.range[1] - last.range[0] < 2) last.range[1] = range[1];
    else named.push({ range, name });
  }
  return named;
}
