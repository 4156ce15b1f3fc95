// A sortable table of functions. It makes elements only for the rows that were scrolled to.

const ROWS_AT_A_TIME = 40;

class FunctionTable {
  /**
   * A row is a function's number, and `state[orderKey]` has the order. A column is
   * { title, value(row), cell(row) }, and may have a `hint`, and `isText` if it sorts from A up.
   */
  constructor(state, orderKey, parent) {
    Object.assign(this, { state, orderKey });
    this.head = h("tr");
    // This shows the selected function, if its own row is too far down to have been made.
    this.pinned = h("tbody.pinned");
    this.body = h("tbody", { onkeydown: (event) => this.onKey(event) });
    this.element = h(
      "div.scroller",
      { onscroll: () => this.onScroll() },
      h("table.sortable", {}, h("thead", {}, this.head), this.pinned, this.body),
    );
    parent.append(this.element);
    state.watch([orderKey], () => this.columns && this.sort());
    state.watch(["selected"], () => this.columns && this.reveal());
  }

  /** `usual` is the title of the column to sort by until the reader chooses one. */
  show(columns, rows, usual) {
    Object.assign(this, { columns: [...columns, ...nameColumns(this.state)], rows, usual });
    this.sort();
  }

  sort() {
    const { state, columns, rows } = this;
    const order = state[this.orderKey];
    const chosen = columns.find(({ title }) => title === order.replace(/^-/, ""));
    const column = chosen ?? columns.find(({ title }) => title === this.usual);
    const isReversed = Boolean(chosen) && order.startsWith("-");
    const sign = Boolean(column.isText) === isReversed ? -1 : 1;
    const values = rows.map(column.value);
    this.sorted = [...rows.keys()]
      .sort((a, b) => (values[a] < values[b] ? -sign : values[a] > values[b] ? sign : 0))
      .map((at) => rows[at]);
    const headings = columns.map((one) => {
      const onclick = () => {
        state.set({ [this.orderKey]: (one === column && !isReversed ? "-" : "") + one.title });
        this.head.querySelector("[aria-sort] button").focus();
      };
      const direction = one === column ? (sign > 0 ? "ascending" : "descending") : null;
      return h(
        `th${this.classesOf(one)}`,
        { scope: "col", "aria-sort": direction },
        h("button.plain", { title: one.hint, onclick }, one.title),
      );
    });
    fill(this.head, headings);
    fill(this.body);
    this.extend();
    if (this.isScrolled) this.element.scrollTop = 0;
  }

  classesOf({ isText, classes = "" }) {
    return (isText ? ".text" : ".number") + classes;
  }

  makeRow(number, isFirst) {
    const { state } = this;
    const onclick = () => state.set({ selected: state.selected === number ? NONE : number });
    const cells = this.columns.map((one) => h(`td${this.classesOf(one)}`, {}, one.cell(number)));
    return h("tr", { tabindex: isFirst ? 0 : -1, onclick }, cells);
  }

  extend() {
    const start = this.body.children.length;
    const numbers = this.sorted.slice(start, start + ROWS_AT_A_TIME);
    this.body.append(...numbers.map((number, at) => this.makeRow(number, start + at === 0)));
    this.mark();
  }

  /** Returns the selected function's row, if it is in the table. */
  mark() {
    const { selected } = this.state;
    const at = this.sorted.indexOf(selected);
    fill(this.pinned, at >= this.body.children.length && this.makeRow(selected));
    const row = this.body.children[at] ?? this.pinned.firstChild;
    this.body.querySelector("[aria-current]")?.removeAttribute("aria-current");
    row?.setAttribute("aria-current", true);
    return row;
  }

  reveal() {
    const row = this.mark();
    if (!row) return;
    const { element } = this;
    const top = row.offsetTop - this.head.offsetHeight;
    const least = row.offsetTop + row.offsetHeight - element.clientHeight;
    element.scrollTop = clamp(element.scrollTop, Math.min(least, top), top);
  }

  onScroll() {
    const { scrollTop, clientHeight, scrollHeight } = this.element;
    this.isScrolled = scrollTop > 0;
    if (scrollTop && scrollTop + 2 * clientHeight > scrollHeight) this.extend();
  }

  onKey(event) {
    const row = event.target;
    if (!row.matches("tr")) return;
    dispatchKey(event, {
      ArrowUp: () => row.previousSibling?.focus(),
      ArrowDown: () => row.nextSibling?.focus(),
      Enter: () => row.click(),
    });
  }
}

function nameColumns(state) {
  const { images } = state.data.functions;
  return [
    {
      title: "Symbol",
      isText: true,
      classes: ".widest",
      value: (number) => state.shortNameOf(number).toLowerCase(),
      cell: (number) => functionName(state, number),
    },
    {
      title: "Image",
      isText: true,
      classes: ".optional",
      value: (number) => state.imageOf(number).label.toLowerCase(),
      cell: (number) => [
        swatch(state.colors.solid(images[number])),
        h("span.muted", { title: state.imageOf(number).path }, state.imageOf(number).label),
      ],
    },
  ];
}

function functionName(state, number) {
  const tag = state.isPython(number) ? "span.name.python" : "span.name";
  return h(tag, { title: state.nameOf(number) }, state.shortNameOf(number));
}

/** A share as a number, over a bar that is full at `largest`. */
function shareCell(share, largest = 1) {
  const bar = h("span.bar", { style: { width: `${(100 * share) / (largest || 1)}%` } });
  return h("span.meter", {}, bar, h(share ? "span" : "span.muted", {}, formatShare(share)));
}
