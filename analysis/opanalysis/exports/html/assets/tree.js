// One event's call tree, and its sums over some of its cells. All in typed arrays, indexed by node:
// there may be millions. Node 0 is the whole, and a parent comes before its children.

const Kind = { FUNCTION: 0, IMAGE: 1, APPLICATION: 2, TRUNCATED: 3, UNKNOWN_CALLERS: 4 };
// The first of the categories.
const APPLICATION_CATEGORY = 0;

class Tree {
  constructor(event, functionCount) {
    const { parentSteps, functions, inlined, categories } = event.tree;
    const size = parentSteps.length;
    Object.assign(this, { size, functions, inlined, categories, functionCount });
    const parents = (this.parents = new Int32Array(size));
    // 0 ends a list, since the root is nobody's child.
    const firstChild = (this.firstChild = new Int32Array(size));
    const nextSibling = (this.nextSibling = new Int32Array(size));
    for (let node = size - 1; node > 0; node--) {
      const parent = (parents[node] = node - parentSteps[node]);
      nextSibling[node] = firstChild[parent];
      firstChild[parent] = node;
    }
    this.isOutermost = this.findOutermost();
    this.chargedTo = this.findCharged();
    this.cells = event.cells.map((cells) => new Cells(cells));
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

  /**
   * The function to which each node's own cost is charged. Inlined code is its holder's, and all
   * that runs in a library is the entry's, so that a wait is MPI_Barrier and not a polling loop.
   */
  findCharged() {
    const { parents, functions, inlined, categories } = this;
    const chargedTo = new Int32Array(this.size);
    for (let node = 1; node < this.size; node++) {
      const category = categories[node];
      const isWithin = category !== APPLICATION_CATEGORY && category === categories[parents[node]];
      chargedTo[node] = inlined[node] || isWithin ? chargedTo[parents[node]] : functions[node];
    }
    return chargedTo;
  }

  /** The `samples` and the `cost` of some groups of one side's cells. */
  sums(side, groups) {
    const sum = (column) => this.withTotals(this.cells[side].sum(groups, column, this.size));
    return { samples: sum("samples"), cost: sum("cost") };
  }

  withTotals(self) {
    const { parents, functions, isOutermost } = this;
    const total = self.slice();
    const functionSelf = new Float64Array(this.functionCount);
    const functionTotal = new Float64Array(this.functionCount);
    for (let node = this.size - 1; node > 0; node--) {
      const whole = total[node];
      if (!whole) continue;
      total[parents[node]] += whole;
      functionSelf[functions[node]] += self[node];
      if (isOutermost[node]) functionTotal[functions[node]] += whole;
    }
    return { self, total, functionSelf, functionTotal, all: total[0] };
  }

  /** For each node, 1 if its stack holds any function for which `marks` is set, and otherwise 0. */
  holding(marks) {
    const { parents, functions } = this;
    const holds = new Uint8Array(this.size);
    for (let node = 1; node < this.size; node++) {
      holds[node] = holds[parents[node]] | marks[functions[node]];
    }
    return holds;
  }
}
