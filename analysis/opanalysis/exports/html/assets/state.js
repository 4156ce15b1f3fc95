// What the reader has chosen, and what follows from it. Panels meet here and nowhere else.

class State {
  constructor(data) {
    this.data = data;
    this.isComparison = data.sides.length > 1;
    this.watchers = [];
    this.cache = new Map();

    // The choices. Change them with `set`. address.js lists those that make up a view.
    this.event = data.events[0];
    /** For each side, its first and last selected bar, or null for all. */
    this.ranges = data.sides.map(() => null);
    /** Which kind of unit is compared: "rank", "thread" or "host". Null if there are none. */
    this.across = Object.keys(data.units)[0] ?? null;
    /** The unit whose samples alone are shown. */
    this.unit = NONE;
    this.query = "";
    /** The function that is picked out in every panel; and its line and box, if one was picked. */
    this.selected = NONE;
    this.line = NONE;
    this.box = null;
    /** The functions on the way to that box, by which it is found again. */
    this.cursor = null;
    /** The panel to which a finding has led, until something else is selected. */
    this.evidence = "";
    /** The function whose callees or callers the graph is limited to. */
    this.focus = NONE;
    this.inverted = false;
    /** The functions on the way from the graph's root to the box that fills its width. */
    this.zoom = [];
    /** The side that gives boxes their widths. */
    this.side = data.sides.length - 1;
    /** Whether a comparison is by "share" or by "cost". */
    this.measure = this.event.view ?? "share";
    /** Whether the timeline is stacked by "function", "category" or "image". */
    this.layering = "function";
    /** The title of the column by which each table is sorted, after a "-" if in reverse. */
    this.symbolOrder = this.spreadOrder = "";
    this.theme = "light";
  }

  /** Calls `react` now, and whenever one of these choices changes. It gets the gesture. */
  watch(keys, react) {
    this.watchers.push({ keys, react });
    react();
  }

  /** Changes in a row with the same `gesture`, such as those of one drag, are one step. */
  set(choices, gesture = null) {
    const differs = (key) => key in choices && !isSame(this[key], choices[key]);
    const wanted = {
      ...(differs("across") && { unit: NONE }),
      ...(differs("selected") && { line: NONE, box: null, cursor: null }),
      ...((differs("focus") || differs("inverted")) && { zoom: [], box: null, cursor: null }),
      ...([...SCOPE, "selected", "focus"].some(differs) && { evidence: "" }),
      ...choices,
    };
    const changed = Object.keys(wanted).filter((key) => !isSame(this[key], wanted[key]));
    for (const key of changed) this[key] = wanted[key];
    for (const { keys, react } of this.watchers) {
      if (keys.some((key) => changed.includes(key))) react(gesture);
    }
  }

  /** Computes a value anew only when one of its inputs is another than last time. */
  derived(name, inputs, compute) {
    const last = this.cache.get(name);
    if (last?.inputs.every((input, at) => input === inputs[at])) return last.value;
    const value = compute();
    this.cache.set(name, { inputs, value });
    return value;
  }

  get tree() {
    const { data, event } = this;
    return this.derived(
      `tree ${event.name}`,
      [],
      () => new Tree(event, data.functions.names.length),
    );
  }

  get units() {
    return this.data.units[this.across];
  }

  unitName(unit) {
    return `${this.units.names[unit]} ${this.units.places[unit]}`.trim();
  }

  rangeOf(side) {
    return this.ranges[side] ?? [0, this.data.sides[side].bars.length - 1];
  }

  get isWholeRange() {
    return this.ranges.every((range) => !range);
  }

  /** What `Cells.groups` takes, for the selected samples of one side. */
  scopeOf(side) {
    return { range: this.ranges[side], units: this.units, unit: this.unit };
  }

  /** For each side, the `samples` and the `cost` that are selected. */
  get sums() {
    const { tree, across, unit } = this;
    return this.ranges.map((range, side) => {
      // Those of the whole are kept apart, since they take longest and the reader returns to them.
      const name = `sums ${side} of the ${range || unit !== NONE ? "selection" : "whole"}`;
      return this.derived(name, [tree, range, across, unit], () =>
        tree.sums(side, tree.cells[side].groups(this.scopeOf(side))),
      );
    });
  }

  /** For each unit, its groups of cells in the selected range. */
  get groupsByUnit() {
    const { tree, units, ranges } = this;
    return this.derived("by unit", [tree, units, ranges[0]], () =>
      tree.cells[0].groupsByUnit(units, ranges[0]),
    );
  }

  /** The units on which the event was sampled. The others have no cost to compare, not even 0. */
  get compared() {
    const { event, units, across } = this;
    return this.derived("compared", [event, units], () => {
      const unsampled = new Set(event.unsampled[across]);
      return [...units.names.keys()].filter((unit) => !unsampled.has(unit));
    });
  }

  get spreads() {
    const { tree, groupsByUnit, compared } = this;
    return this.derived("spreads", [groupsByUnit], () => spreadsOf(tree, groupsByUnit, compared));
  }

  /** For each node, 1 if its stack holds this function, and otherwise 0. */
  holding(number) {
    const { tree } = this;
    return this.derived("holding", [tree, number], () => {
      const marks = new Uint8Array(tree.functionCount);
      marks[number] = 1;
      return tree.holding(marks);
    });
  }

  get colors() {
    return this.derived("colors", [this.theme], () => {
      const ranked = this.derived("ranked", [], () => rankImages(this.data));
      return new Colors(this.data, ranked, this.theme === "dark");
    });
  }

  /** A mark for each function that the query finds, or null if there is no query. */
  get matches() {
    return this.derived("matches", [this.query], () => {
      const test = queryTest(this.query.trim(), this.data);
      return (
        test && Uint8Array.from(this.data.functions.names, (_, number) => Boolean(test(number)))
      );
    });
  }

  nameOf(number) {
    return number === NONE ? "all" : this.data.functions.names[number];
  }

  shortNameOf(number) {
    return this.data.functions.shortNames[number] || this.nameOf(number);
  }

  imageOf(number) {
    return this.data.images[this.data.functions.images[number]];
  }

  isPython(number) {
    return this.data.functions.kinds[number] === Kind.FUNCTION && this.imageOf(number).isPython;
  }
}

// The choices that decide which samples count.
const SCOPE = ["event", "ranges", "across", "unit"];

function isSame(one, other) {
  return one === other || (Array.isArray(one) && JSON.stringify(one) === JSON.stringify(other));
}

/** By their own cost, as a share of each event. Those that only call come last. */
function rankImages({ images, functions, events }) {
  const shares = new Float64Array(images.length);
  for (const event of events) {
    for (const { keySteps, events: costs } of event.cells) {
      const all = sumOf(costs) || 1;
      for (let cell = 0, node = 0; cell < keySteps.length; cell++) {
        node = (node + keySteps[cell]) | 0;
        shares[functions.images[event.tree.functions[node]]] += costs[cell] / all;
      }
    }
  }
  return [...images.keys()]
    .filter((image) => images[image].path)
    .sort((a, b) => shares[b] - shares[a]);
}
