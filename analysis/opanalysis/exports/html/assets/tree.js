// One event's call tree, and its sums over a range of time. All in typed arrays, indexed by node:
// there may be millions. Node 0 is the whole, and a parent comes before its children.

const Kind = { FUNCTION: 0, IMAGE: 1, APPLICATION: 2, TRUNCATED: 3, UNKNOWN_CALLERS: 4 };
const NONE = -1;

class Tree {
  constructor(event, functionCount) {
    const { parentSteps, functions, inlined } = event.tree;
    const size = parentSteps.length;
    Object.assign(this, { size, functions, inlined, functionCount });
    this.parents = new Int32Array(size);
    // 0 ends a list, since the root is nobody's child.
    this.firstChild = new Int32Array(size);
    this.nextSibling = new Int32Array(size);
    for (let node = size - 1; node > 0; node--) {
      const parent = (this.parents[node] = node - parentSteps[node]);
      this.nextSibling[node] = this.firstChild[parent];
      this.firstChild[parent] = node;
    }
    this.isOutermost = this.findOutermost();
    this.cells = event.cells.map((cells) => ({ ...cells, nodes: nodesOfCells(cells) }));
  }

  /** The nodes with no ancestor of the same function. Adding those counts recursion once. */
  findOutermost() {
    const { firstChild, nextSibling, parents, functions } = this;
    const isOutermost = new Uint8Array(this.size);
    const open = new Int32Array(this.functionCount);
    for (let node = firstChild[0]; node;) {
      if (open[functions[node]]++ === 0) isOutermost[node] = 1;
      if (firstChild[node]) {
        node = firstChild[node];
        continue;
      }
      for (; node; node = parents[node]) {
        open[functions[node]]--;
        if (nextSibling[node]) break;
      }
      node = nextSibling[node];
    }
    return isOutermost;
  }

  /** For one side, over the bars from `first` to `last`. */
  sums(side, [first, last]) {
    const { starts, nodes, samples, events } = this.cells[side];
    const sum = (column) => this.sumColumn(nodes, column, starts[first], starts[last + 1]);
    return { samples: sum(samples), cost: sum(events) };
  }

  sumColumn(nodes, column, start, end) {
    const { parents, functions, isOutermost } = this;
    const self = new Float64Array(this.size);
    for (let cell = start; cell < end; cell++) self[nodes[cell]] += column[cell];
    const total = self.slice();
    const functionSelf = new Float64Array(this.functionCount);
    const functionTotal = new Float64Array(this.functionCount);
    for (let node = this.size - 1; node > 0; node--) {
      total[parents[node]] += total[node];
      functionSelf[functions[node]] += self[node];
      if (isOutermost[node]) functionTotal[functions[node]] += total[node];
    }
    return { self, total, functionSelf, functionTotal, all: total[0] };
  }

  /** How much of a sum is in stacks that hold any function for which `marks` is set. */
  sumMarked(sum, marks) {
    const isInside = new Uint8Array(this.size);
    let found = 0;
    for (let node = 1; node < this.size; node++) {
      isInside[node] = isInside[this.parents[node]] | marks[this.functions[node]];
      if (isInside[node]) found += sum.self[node];
    }
    return found;
  }
}

function nodesOfCells({ starts, nodeSteps }) {
  const nodes = new Int32Array(nodeSteps.length);
  for (let bar = 0; bar + 1 < starts.length; bar++) {
    for (let cell = starts[bar], node = 0; cell < starts[bar + 1]; cell++) {
      nodes[cell] = node += nodeSteps[cell];
    }
  }
  return nodes;
}
