// A sortable table for any panel. It makes elements only for the rows that were scrolled to.

const ROWS_AT_A_TIME = 100;

class SortableTable {
  /**
   * A row is any value. A column is { title, value(row), cell(row) }, and may have a `hint`, and
   * `isText` if it sorts from A up. `onPick(row)` is called for a click or Enter.
   */
  constructor(parent, onPick = () => {}) {
    Object.assign(this, { onPick, sortedBy: null, isReversed: false, picked: null });
    this.head = h("tr");
    this.body = h("tbody", { onkeydown: (event) => this.onKey(event) });
    this.element = h(
      "div.scroller",
      { onscroll: () => this.onScroll() },
      h("table.sortable", {}, h("thead", {}, this.head), this.body),
    );
    parent.append(this.element);
  }

  /** `usual` is the title of the column to sort by until the reader chooses one. */
  show(columns, rows, usual) {
    Object.assign(this, { columns, rows, usual });
    const column =
      columns.find(({ title }) => title === this.sortedBy) ??
      columns.find(({ title }) => title === usual);
    const sign = Boolean(column.isText) === this.isReversed ? -1 : 1;
    const keyed = rows.map((row) => [column.value(row), row]);
    this.sorted = keyed
      .sort(([a], [b]) => (a < b ? -sign : a > b ? sign : 0))
      .map(([, row]) => row);
    const headings = columns.map((one) => {
      const order = one === column ? (sign > 0 ? "ascending" : "descending") : null;
      const button = h(
        "button.plain",
        { title: one.hint, onclick: () => this.sortBy(one, one === column) },
        one.title,
      );
      return h(`th${this.classesOf(one)}`, { scope: "col", "aria-sort": order }, button);
    });
    fill(this.head, headings);
    fill(this.body);
    this.element.scrollTop = 0;
    this.extend();
  }

  classesOf({ isText, classes = "" }) {
    return (isText ? ".text" : ".number") + classes;
  }

  sortBy(column, isAgain) {
    this.isReversed = isAgain && !this.isReversed;
    this.sortedBy = column.title;
    this.show(this.columns, this.rows, this.usual);
    this.head.querySelector("[aria-sort] button").focus();
  }

  extend() {
    const start = this.body.children.length;
    const made = this.sorted.slice(start, start + ROWS_AT_A_TIME).map((row, at) => {
      const cells = this.columns.map((column) =>
        h(`td${this.classesOf(column)}`, {}, column.cell(row)),
      );
      return h("tr", { tabindex: start + at ? -1 : 0, onclick: () => this.onPick(row) }, cells);
    });
    this.body.append(...made);
    this.mark(this.picked);
  }

  mark(picked) {
    this.picked = picked;
    [...this.body.children].forEach((element, at) =>
      element.classList.toggle("picked", this.sorted[at] === picked),
    );
  }

  onScroll() {
    const { scrollTop, clientHeight, scrollHeight } = this.element;
    if (scrollTop + 2 * clientHeight > scrollHeight) this.extend();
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

/** A share as a number, over a bar that is full at `largest`. */
function shareCell(share, largest = 1) {
  const bar = h("span.bar", { style: { width: `${(100 * share) / (largest || 1)}%` } });
  return h("span.meter", {}, bar, h(share ? "span" : "span.muted", {}, formatShare(share)));
}
