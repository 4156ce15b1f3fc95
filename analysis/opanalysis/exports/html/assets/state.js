// What the reader has chosen, and what follows from it. Panels meet here and nowhere else.

class State {
  constructor(data) {
    this.data = data;
    this.isComparison = data.sides.length > 1;
    this.watchers = [];
    this.cache = new Map();

    // The choices. Change them with `set`.
    this.event = data.events[0];
    /** For each side, its first and last selected bar, or null for all. */
    this.ranges = data.sides.map(() => null);
    this.query = "";
    /** The function that is picked out in every panel. */
    this.selected = NONE;
    /** The function whose callees or callers the graph is limited to. */
    this.focus = NONE;
    this.inverted = false;
    /** The side that gives boxes their widths. */
    this.side = data.sides.length - 1;
    /** Whether a comparison's colours follow "share" or "cost". */
    this.measure = this.event.view ?? "share";
    this.theme = "light";
  }

  /** Calls `react` now, and whenever one of these choices changes. */
  watch(keys, react) {
    this.watchers.push({ keys, react });
    react();
  }

  set(choices) {
    const changed = Object.keys(choices).filter((key) => this[key] !== choices[key]);
    Object.assign(this, choices);
    for (const { keys, react } of this.watchers) {
      if (keys.some((key) => changed.includes(key))) react();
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
    return this.derived(
      "tree",
      [this.event],
      () => new Tree(this.event, this.data.functions.names.length),
    );
  }

  rangeOf(side) {
    return this.ranges[side] ?? [0, this.data.sides[side].bars.length - 1];
  }

  get isWholeRange() {
    return this.ranges.every((range) => !range);
  }

  /** For each side, the `samples` and the `cost` in its selected range. */
  get sums() {
    return this.ranges.map((range, side) =>
      this.derived(`sums ${side}`, [this.event, range], () =>
        this.tree.sums(side, this.rangeOf(side)),
      ),
    );
  }

  get colors() {
    return this.derived("colors", [this.theme], () => {
      const ranked = this.derived("ranked", [], () => rankImages(this.data));
      return new Colors(this.data.images, ranked, this.theme === "dark");
    });
  }

  /** A mark for each function that the query finds, or null if there is no query. */
  get matches() {
    return this.derived("matches", [this.query], () => {
      const test = queryTest(this.query.trim(), this.data);
      return test && Uint8Array.from(this.data.functions.names, (_, number) => test(number));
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
}

/** By their own cost, as a share of each event. Those that only call come last. */
function rankImages({ images, functions, events }) {
  const shares = new Float64Array(images.length);
  for (const event of events) {
    for (const cells of event.cells) {
      const all = cells.events.reduce((sum, cost) => sum + cost, 0) || 1;
      nodesOfCells(cells).forEach((node, cell) => {
        shares[functions.images[event.tree.functions[node]]] += cells.events[cell] / all;
      });
    }
  }
  return [...images.keys()]
    .filter((image) => images[image].path)
    .sort((a, b) => shares[b] - shares[a]);
}

/** A query is part of a name, /a regular expression/, or image:LABEL. */
function queryTest(query, { functions, images }) {
  if (!query) return null;
  if (query.startsWith("image:")) {
    const wanted = query.slice("image:".length);
    const isExact = images.some((image) => image.path && image.label === wanted);
    const marks = images.map((image) =>
      isExact ? image.label === wanted : image.path.includes(wanted),
    );
    return (number) => marks[functions.images[number]];
  }
  const pattern = /^\/(.+)\/$/.exec(query);
  if (pattern) {
    try {
      const expression = new RegExp(pattern[1]);
      return (number) => expression.test(functions.names[number]);
    } catch {
      // Half typed, or a path: search for it as it stands.
    }
  }
  const lowered = query.toLowerCase();
  return (number) => functions.names[number].toLowerCase().includes(lowered);
}
