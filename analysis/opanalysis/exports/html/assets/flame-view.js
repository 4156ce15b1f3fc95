// The flame graph's canvas: zooming, scrolling, the pointer and the keyboard.
// The canvas is only as tall as the view, since stacks can be deeper than any canvas may be.

const FEWEST_ROWS = 5;
// How many rows stay in view above the one that is scrolled to.
const LEADING_ROWS = 3;

class FlameView {
  /** `onChange` is called when the zoom or the cursor has moved. */
  constructor(state, parent, onChange) {
    Object.assign(this, { state, onChange, root: null });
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
  }

  /** Follows the state. The zoom stays where it was, unless the graph is of another shape now. */
  rebuild() {
    const { inverted, focus } = this.state;
    const isAlike = this.root?.graph.isInverted === inverted && this.root.number === focus;
    this.root = rootBox(this.state);
    // Dragging a range across a bar that lacks the zoomed box must not lose the zoom for good.
    if (!isAlike) this.wantedZoom = this.cursor = this.root;
    this.zoomed = this.root.counterpart(this.wantedZoom);
    this.cursor = this.root.counterpart(this.cursor);
    this.layOut();
    if (!isAlike) this.skipTrunk();
    this.onChange(this);
  }

  /** Deep graphs begin with many rows that hold nearly everything, and so tell nothing. */
  skipTrunk() {
    let box = this.root;
    while (box.children[0]?.cost > 0.95 * this.root.cost) box = box.children[0];
    const isLong = box.depth * ROW_HEIGHT > this.element.clientHeight / 3;
    this.element.scrollTop = isLong ? (box.depth - LEADING_ROWS) * ROW_HEIGHT : 0;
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

  paint() {
    const { rows, zoomed, colorOf } = this;
    const height = Math.min(this.element.clientHeight, this.sheet.clientHeight);
    const context = freshContext(this.canvas, this.sheet.clientWidth, height);
    const cursor = this.cursor === this.root ? null : this.cursor;
    paintFlames(context, this.state, {
      rows,
      zoomed,
      cursor,
      colorOf,
      height,
      scrollTop: this.element.scrollTop,
    });
    const above = Math.round(this.element.scrollTop / ROW_HEIGHT);
    const below = rows.length - above - Math.round(height / ROW_HEIGHT);
    fill(this.beyond[0], above > 0 && `↑ ${several(above, "more row")}`);
    fill(this.beyond[1], below > 0 && `↓ ${several(below, "more row")}`);
  }

  zoomTo(box) {
    this.zoomed = this.wantedZoom = box;
    this.layOut();
    this.element.scrollTop = (box.depth - LEADING_ROWS) * ROW_HEIGHT;
    this.moveTo(box);
  }

  moveTo(box) {
    if (!box) return;
    this.cursor = box;
    if (!this.rows[box.depth]?.some((place) => place.box === box)) {
      // It is outside the zoom, or too narrow to see within it.
      this.zoomed = this.wantedZoom = box.parent?.lineage.includes(this.zoomed)
        ? box
        : (box.parent ?? box);
      this.layOut();
    }
    const { element } = this;
    const top = box.depth * ROW_HEIGHT;
    element.scrollTop = clamp(
      element.scrollTop,
      top + 2 * ROW_HEIGHT - element.clientHeight,
      top - ROW_HEIGHT,
    );
    this.paint();
    this.state.set({ selected: box.number });
    this.onChange(this);
  }

  /** Steps through the drawn boxes that the query finds, from the widest down. */
  nextMatch() {
    const { matches } = this.state;
    const boxes = this.rows.flat().map(({ box }) => box);
    const found = boxes
      .filter((box) => box && matches?.[box.number])
      .sort((a, b) => b.cost - a.cost);
    this.moveTo(found[(found.indexOf(this.cursor) + 1) % found.length]);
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
    if (!place) tooltip.hide();
    else
      tooltip.show(
        event,
        place.box ? describeBox(this.state, place.box) : describeCrowd(this.state, place.crowd),
      );
  }

  onClick(event) {
    const place = this.placeAt(event);
    tooltip.hide();
    if (!place) return;
    const { parent } = place.box ?? place.crowd[0];
    this.zoomTo(place.box ?? (parent === this.zoomed ? place.crowd[0] : parent));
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
      if (next && cursor === zoomed) this.zoomTo(next);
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
      Enter: () => this.zoomTo(cursor),
      Backspace: () => this.zoomTo(zoomed.parent ?? zoomed),
      Escape: () =>
        zoomed === this.root && state.focus !== NONE
          ? state.set({ focus: NONE })
          : this.zoomTo(this.root),
      f: () => state.set({ focus: cursor.number }),
    });
  }
}

/** As [label, text]: the whole box, and going down also the part that no callee has. */
function boxFigures(state, box) {
  const { event, sums } = state;
  const figures = (side, part) => {
    const cost = box.sum(side, "cost", part);
    const share = formatShare(cost / (sums[side].cost.all || 1));
    return `${share} · ${formatCost(event, cost)} · ${several(box.sum(side, "samples", part), "sample")}`;
  };
  if (state.isComparison) {
    const [before, after] = [0, 1].map((side) => box.sum(side, "cost"));
    const points = formatPoints(after / (sums[1].cost.all || 1) - before / (sums[0].cost.all || 1));
    const change = `${points} points of share · cost ${formatGrowth(before, after)}`;
    return [
      ["Old", figures(0)],
      ["New", figures(1)],
      ["Change", change],
    ];
  }
  if (box.graph.part === "self" && box.depth === 1) return [["Self", figures(0)]];
  const hasSelf = !state.inverted && event.hasStacks && box.number !== NONE;
  return [["Total", figures(0)], ...(hasSelf ? [["Self", figures(0, "self")]] : [])];
}

function describeBox(state, box) {
  const notes = {
    [Kind.FUNCTION]: () =>
      `${box.isInlined ? "inlined, in " : ""}${state.imageOf(box.number).path}`,
    [Kind.IMAGE]: () => "image",
    [Kind.APPLICATION]: () => "application",
    [Kind.TRUNCATED]: () => "Stacks whose outer frames are not known",
    [Kind.UNKNOWN_CALLERS]: () => "OpenMP workers, in a region whose outer callers are not known",
  };
  const note = notes[state.data.functions.kinds[box.number]]?.();
  return [
    h("b.name", {}, state.nameOf(box.number)),
    note && h("p.muted", {}, note),
    factList(boxFigures(state, box)),
  ];
}

function describeCrowd(state, crowd) {
  const share = crowd.reduce((sum, box) => sum + box.cost, 0) / state.sums[state.side].cost.all;
  return [
    h("b", {}, `${several(crowd.length, "frame")} too narrow to draw`),
    h("p.muted", {}, formatShare(share)),
  ];
}
