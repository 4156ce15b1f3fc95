// The flame graph's canvas: zooming, scrolling, the pointer and the keyboard.
// The canvas is only as tall as the view, since stacks can be deeper than any canvas may be.

const FEWEST_ROWS = 5;
// How many rows stay in view above the one that is scrolled to.
const LEADING_ROWS = 3;
// A match that is narrower than this is zoomed in on, until it has room for a name.
const LEGIBLE_WIDTH = 90;

class FlameView {
  constructor(state, parent) {
    Object.assign(this, { state, root: null });
    this.canvas = h("canvas");
    this.sheet = h("div", {}, this.canvas);
    this.element = h(
      "div.flames",
      {
        tabindex: 0,
        role: "application",
        "aria-label": "Flame graph. The arrow keys move, Enter zooms in, and Escape zooms out.",
        onscroll: () => this.paint(),
        onkeydown: (event) => this.onKey(event),
      },
      this.sheet,
    );
    this.canvas.addEventListener("pointermove", (event) => this.onHover(event));
    this.canvas.addEventListener("pointerleave", () => tooltip.hide());
    this.canvas.addEventListener("click", (event) => this.onClick(event));
    this.beyond = [h("span.beyond.above"), h("span.beyond.below")];
    parent.append(h("div.frame", {}, this.element, this.beyond));
    onWidthChange(this.sheet, () => this.layOut());
    state.watch([...SCOPE, "inverted", "focus", "side", "zoom", "cursor"], () => this.follow());
    state.watch(["theme", "measure"], () => this.recolor());
    state.watch(["query", "selected", "box"], () => this.paint());
  }

  /** Follows the state. Its zoom outlasts a range that lacks that box, as during a drag. */
  follow() {
    const { state } = this;
    const { sums, side, inverted, focus, zoom } = state;
    const isAlike = this.root?.graph.isInverted === inverted && this.root.number === focus;
    const hasMoved = !isAlike || zoom !== this.zoom;
    this.root = state.derived("root", [...sums, side, inverted, focus], () => rootBox(state));
    Object.assign(this, { zoom, zoomed: this.root.follow(zoom) });
    this.layOut();
    if (hasMoved) this.scrollToZoom();
    const found = state.cursor && this.root.follow(state.cursor);
    const box = found?.number === state.selected ? found : null;
    if (box && !state.box) this.scrollTo(box);
    state.set({ box });
  }

  /** Deep graphs begin with many rows that hold nearly everything, and so tell nothing. */
  scrollToZoom() {
    let box = this.zoomed;
    if (box === this.root) {
      while (box.children[0]?.cost > 0.95 * this.root.cost) box = box.children[0];
      if (box.depth * ROW_HEIGHT <= this.element.clientHeight / 3) box = this.root;
    }
    this.element.scrollTop = (box.depth - LEADING_ROWS) * ROW_HEIGHT;
    this.paint();
  }

  layOut() {
    this.rows = layOut(this.zoomed, this.sheet.clientWidth);
    this.sheet.style.height = `${Math.max(this.rows.length, FEWEST_ROWS) * ROW_HEIGHT}px`;
    // A few deep slivers do not earn a tall and nearly empty view.
    const legible = this.rows.findLastIndex((row) => row.some(({ width }) => width >= 12));
    const wanted = Math.max(legible + 3, 3 * FEWEST_ROWS);
    this.element.style.setProperty("--wanted", `${wanted * ROW_HEIGHT}px`);
    this.recolor();
  }

  recolor() {
    this.colorOf = boxColoring(this.state, this.rows, this.zoomed);
    this.paint();
  }

  /** Paints once, after all that one step changes. */
  paint() {
    if (this.isStale) return;
    this.isStale = true;
    queueMicrotask(() => {
      this.isStale = false;
      const { rows, zoomed, colorOf } = this;
      const { scrollTop, clientHeight } = this.element;
      const height = Math.min(clientHeight, this.sheet.clientHeight);
      const context = freshContext(this.canvas, this.sheet.clientWidth, height);
      paintFlames(context, this.state, { rows, zoomed, colorOf, height, scrollTop });
      const above = Math.round(scrollTop / ROW_HEIGHT);
      const below = rows.length - above - Math.round(height / ROW_HEIGHT);
      fill(this.beyond[0], above > 0 && `↑ ${several(above, "more row")}`);
      fill(this.beyond[1], below > 0 && `↓ ${several(below, "more row")}`);
    });
  }

  /** The box that the keys move from. A function that was selected elsewhere has its widest. */
  get cursor() {
    const { box, selected } = this.state;
    if (box) return box;
    const places = this.rows.flat().filter((place) => place.box?.number === selected);
    return places.sort((a, b) => b.box.cost - a.box.cost)[0]?.box ?? this.zoomed;
  }

  widthOf(box) {
    return this.rows[box.depth]?.find((place) => place.box === box)?.width ?? 0;
  }

  /** Selects a box, and shows it within `zoomed`. */
  select(box, zoomed = box, gesture = null) {
    const picked = box.number === NONE ? null : box;
    const choices = { selected: box.number, box: picked, cursor: picked?.path ?? null };
    this.state.set({ ...choices, zoom: zoomed.path }, gesture);
    this.scrollTo(box);
  }

  scrollTo(box) {
    const { element } = this;
    const top = box.depth * ROW_HEIGHT;
    const least = top + 2 * ROW_HEIGHT - element.clientHeight;
    element.scrollTop = clamp(element.scrollTop, least, top - ROW_HEIGHT);
  }

  /** The zoom changes only if the box is outside it, or too narrow to see within it. */
  moveTo(box) {
    if (!box) return;
    const isInside = box.parent?.lineage.includes(this.zoomed);
    const zoomed = this.widthOf(box) ? this.zoomed : isInside ? box : (box.parent ?? box);
    this.select(box, zoomed, this);
  }

  /** Steps through the boxes that the query finds, from the widest down. */
  nextMatch() {
    const { state } = this;
    const { matches } = state;
    if (!matches) return;
    const find = () =>
      state.derived("found", [this.root, matches], () => findBoxes(this.root, matches));
    const step = {};
    if (!find().length && state.focus !== NONE) state.set({ focus: NONE }, step);
    const found = find();
    const box = found[(found.indexOf(state.box) + 1) % found.length];
    if (!box) return;
    const most = (box.cost * this.sheet.clientWidth) / LEGIBLE_WIDTH;
    const widest = box.lineage.find(({ cost }) => cost <= most) ?? box;
    this.select(box, this.widthOf(box) >= LEGIBLE_WIDTH ? this.zoomed : widest, step);
    showPanel("flame");
  }

  placeAt(event) {
    const bounds = this.canvas.getBoundingClientRect();
    const x = event.clientX - bounds.left;
    const row =
      this.rows[Math.floor((event.clientY - bounds.top + this.element.scrollTop) / ROW_HEIGHT)];
    return row?.find(({ left, width }) => left <= x && x < left + width);
  }

  onHover(event) {
    const place = this.placeAt(event);
    this.canvas.style.cursor = place ? "pointer" : "";
    if (!place) return tooltip.hide();
    const { state } = this;
    tooltip.show(
      event,
      place.box ? describeBox(state, place.box) : describeCrowd(state, place.crowd),
    );
  }

  onClick(event) {
    const place = this.placeAt(event);
    tooltip.hide();
    if (!place) return;
    const { parent } = place.box ?? place.crowd[0];
    this.select(place.box ?? (parent === this.zoomed ? place.crowd[0] : parent));
  }

  onKey(event) {
    const { cursor, zoomed, state } = this;
    const beside = (step) => {
      const drawn =
        cursor.depth > zoomed.depth ? (this.rows[cursor.depth] ?? []).map(({ box }) => box) : [];
      const boxes = drawn.includes(cursor)
        ? drawn.filter(Boolean)
        : (cursor.parent?.children ?? []);
      const next = boxes[boxes.indexOf(cursor) + step];
      if (next && cursor === zoomed) this.select(next, next, this);
      else this.moveTo(next);
    };
    const below = () =>
      cursor.depth < zoomed.depth ? zoomed.lineage[cursor.depth + 1] : cursor.children[0];
    tooltip.hide();
    dispatchKey(event, {
      ArrowUp: () => this.moveTo(cursor.parent),
      ArrowDown: () => this.moveTo(below()),
      ArrowLeft: () => beside(-1),
      ArrowRight: () => beside(1),
      Enter: () => this.select(cursor),
      Backspace: () => this.select(zoomed.parent ?? zoomed),
      Escape: () =>
        zoomed === this.root && state.focus !== NONE
          ? state.set({ focus: NONE })
          : this.select(this.root),
    });
    if (event.defaultPrevented) this.element.scrollIntoView({ block: "nearest" });
  }
}

/** As [label, text]: the whole box, and going down also the part that no callee has. */
function boxFigures(state, box) {
  const hasSelf = !state.inverted && state.event.hasStacks && box.number !== NONE;
  const figures = describeSums(state, (...which) => box.sum(...which), hasSelf);
  const isSelf = !state.isComparison && box.graph.part === "self" && box.depth === 1;
  return isSelf ? [["Self", figures[0][1]]] : figures;
}

function describeBox(state, box) {
  return [
    h("b.name", {}, state.nameOf(box.number)),
    h("p.muted", {}, noteOn(state, box.number, box.isInlined)),
    factList(boxFigures(state, box)),
  ];
}

function describeCrowd(state, crowd) {
  const share = sumOf(crowd.map(({ cost }) => cost)) / state.sums[state.side].cost.all;
  return [
    h("b", {}, `${several(crowd.length, "frame")} too narrow to draw`),
    h("p.muted", {}, formatShare(share)),
  ];
}
