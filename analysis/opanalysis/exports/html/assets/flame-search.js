// Finds the boxes of the functions that a query marks, however narrow and wherever the zoom is.

const MOST_MATCHES = 100;

/** The widest boxes under this root whose function is marked, the widest first. */
function findBoxes(root, marks) {
  const { tree, weights, isInverted } = root.graph;
  const { functions, parents } = tree;
  const isStart = new Uint8Array(tree.size);
  for (const node of root.nodes) isStart[node] = 1;
  // Going up, a stack is followed to its nearest match. Going down, a match to its start.
  const nearest = new Int32Array(tree.size).fill(NONE);
  const found = new Heaviest(weights);
  for (let node = 0; node < tree.size; node++) {
    const isMatch = node > 0 && marks[functions[node]];
    const above = node ? nearest[parents[node]] : NONE;
    nearest[node] = (isInverted ? isMatch : isStart[node]) ? node : above;
    if (nearest[node] !== NONE && (isInverted ? isStart[node] : isMatch)) found.add(node);
  }
  const boxes = found.nodes.map((node) => {
    const path = [];
    for (let at = node; at !== nearest[node]; at = parents[at]) path.push(functions[at]);
    if (!isInverted) return root.follow(path.reverse());
    path.push(functions[nearest[node]]);
    return root.follow(root.number === NONE ? path : path.slice(1));
  });
  return [...new Set(boxes)].sort((a, b) => b.cost - a.cost);
}

/** Keeps the heaviest of any number of nodes. */
class Heaviest {
  constructor(weights) {
    Object.assign(this, { weights, kept: [], floor: 0 });
  }

  add(node) {
    if (this.weights[node] <= this.floor || this.kept.push(node) < 4 * MOST_MATCHES) return;
    this.kept = this.nodes;
    this.floor = this.weights[this.kept.at(-1)];
  }

  get nodes() {
    return this.kept.sort((a, b) => this.weights[b] - this.weights[a]).slice(0, MOST_MATCHES);
  }
}
