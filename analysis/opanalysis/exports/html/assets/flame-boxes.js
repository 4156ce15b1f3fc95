// The boxes of the flame graph. Each is made when first looked at, so the cost of a view follows
// what fits on the screen, and not the size of the tree.

class Box {
  /**
   * A box stands for some nodes of the tree, all of one function. `sources` has for each the node
   * whose weight it carries: itself going down, and the end of its stack going up.
   */
  constructor(graph, parent, number) {
    Object.assign(this, { graph, parent, number, depth: parent ? parent.depth + 1 : 0 });
    this.nodes = [];
    this.sources = [];
    this.cost = 0;
    this.madeChildren = null;
  }

  add(node, source) {
    this.nodes.push(node);
    this.sources.push(source);
    this.cost += this.graph.weights[source];
  }

  /** Its "cost" or its "samples" on one side. */
  sum(side, column, part = this.graph.part) {
    const weights = this.graph.sums[side][column][part];
    return this.sources.reduce((sum, source) => sum + weights[source], 0);
  }

  get isInlined() {
    return this.number !== NONE && this.nodes.every((node) => this.graph.tree.inlined[node]);
  }

  /** The widest first. */
  get children() {
    if (this.madeChildren) return this.madeChildren;
    const { tree, isInverted, isPresent } = this.graph;
    const byFunction = new Map();
    const add = (node, source) => {
      const number = tree.functions[node];
      let child = byFunction.get(number);
      if (!child) byFunction.set(number, (child = new Box(this.graph, this, number)));
      child.add(node, source);
    };
    this.nodes.forEach((node, at) => {
      if (isInverted) {
        const next = this.number === NONE ? node : tree.parents[node];
        if (next) add(next, this.sources[at]);
        return;
      }
      for (let child = tree.firstChild[node]; child; child = tree.nextSibling[child]) {
        if (isPresent(child)) add(child, child);
      }
    });
    const boxes = [...byFunction.values()].filter((box) => box.cost > 0);
    return (this.madeChildren = boxes.sort((a, b) => b.cost - a.cost || a.number - b.number));
  }

  /** From the root down to this box. */
  get lineage() {
    const boxes = [];
    for (let box = this; box; box = box.parent) boxes.push(box);
    return boxes.reverse();
  }

  /** The functions below the root, down to this box. */
  get path() {
    return this.lineage.slice(1).map(({ number }) => number);
  }

  /** The box under this root that has that path, or as much of it as there is. */
  follow(path) {
    let box = this;
    for (const number of path) {
      const child = box.children.find((one) => one.number === number);
      if (!child) break;
      box = child;
    }
    return box;
  }
}

function rootBox({ tree, sums, side, inverted, focus }) {
  const part = inverted && focus === NONE ? "self" : "total";
  // What only the other side has is not drawn, but counts in the boxes that both have.
  const columns = sums.map(({ cost }) => cost[part]);
  const isPresent = (node) => columns[0][node] > 0 || columns.at(-1)[node] > 0;
  const graph = { tree, sums, part, isPresent, isInverted: inverted, weights: columns[side] };
  const root = new Box(graph, null, focus);
  if (!inverted && focus === NONE) {
    root.add(0, 0);
    return root;
  }
  for (let node = 1; node < tree.size; node++) {
    const isStart = focus === NONE || (tree.functions[node] === focus && tree.isOutermost[node]);
    if (isStart && isPresent(node)) root.add(node, node);
  }
  return root;
}

const NARROWEST_BOX = 1.5;

/**
 * Rows of { box, left, width }, each from left to right, with `zoomed` at the full width.
 * Siblings too narrow to draw share one place, whose `box` is null and `crowd` their number.
 */
function layOut(zoomed, width) {
  const rows = zoomed.lineage.map((box) => [{ box, left: 0, width }]);
  const scale = width / zoomed.cost;
  for (;;) {
    const row = [];
    for (const { box, left: start } of rows.at(-1)) {
      const children = box?.children ?? [];
      let left = start;
      let at = 0;
      for (; at < children.length && children[at].cost * scale >= NARROWEST_BOX; at++) {
        row.push({ box: children[at], left, width: children[at].cost * scale });
        left += children[at].cost * scale;
      }
      const crowd = children.slice(at);
      const rest = crowd.reduce((sum, child) => sum + child.cost, 0) * scale;
      if (rest >= NARROWEST_BOX) row.push({ box: null, crowd, left, width: rest });
    }
    if (!row.length) return rows;
    rows.push(row);
  }
}
