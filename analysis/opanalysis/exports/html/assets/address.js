// Keeps the view in the address, so that it can be opened again and Back undoes a step.

// Browsers refuse a page that rewrites its address at every move of the pointer.
const GESTURE_PAUSE = 150;

/** For each choice that is part of a view: its text, and its value from any text, or undefined. */
function viewFields({ events, sides, units, functions }) {
  const number = (text, count) => (/^\d+$/.test(text) && text < count ? Number(text) : undefined);
  const plain = (read) => ({ write: String, read });
  const oneOf = (...values) => plain((text) => values.find((value) => String(value) === text));
  const aFunction = plain((text) => number(text, functions.names.length));
  const numbers = (text, separator, count) => {
    const found = text.split(separator).map((part) => number(part, count));
    return found.includes(undefined) ? undefined : found;
  };
  const aPath = {
    write: (path) => path.join("."),
    read: (text) => numbers(text, ".", functions.names.length),
  };
  const range = (text = "", { bars }) => {
    const found = numbers(text, "-", bars.length);
    return found?.length === 2 && found[0] <= found[1] ? found : null;
  };
  return {
    event: { write: ({ name }) => name, read: (text) => events.find(({ name }) => name === text) },
    ranges: {
      write: (ranges) => ranges.map((one) => one?.join("-")).join("."),
      read: (text) => sides.map((side, at) => range(text.split(".")[at], side)),
    },
    across: oneOf(...Object.keys(units)),
    unit: plain((text, view) => number(text, units[view.across]?.names.length)),
    query: plain((text) => text),
    selected: aFunction,
    line: plain((text) => number(text, Infinity)),
    focus: aFunction,
    inverted: oneOf(true, false),
    zoom: aPath,
    cursor: aPath,
    evidence: oneOf(...panels.map(({ id }) => id)),
    side: oneOf(...sides.keys()),
    measure: oneOf("share", "cost"),
    layering: oneOf("function", "category", "image"),
    symbolOrder: plain((text) => text),
    spreadOrder: plain((text) => text),
  };
}

class Address {
  /** `stamp` tells this profile from another at the same path, whose numbers mean other things. */
  constructor(state, stamp, savedView) {
    Object.assign(this, { state, stamp, savedView, fields: viewFields(state.data) });
    const keys = Object.keys(this.fields);
    this.defaults = Object.fromEntries(keys.map((key) => [key, state[key]]));
    this.restore();
    window.addEventListener("popstate", () => this.restore());
    state.watch(keys, (gesture) => this.note(gesture));
  }

  get view() {
    const view = new URLSearchParams({ profile: this.stamp });
    for (const [key, { write }] of Object.entries(this.fields)) {
      if (!isSame(this.state[key], this.defaults[key])) view.set(key, write(this.state[key]));
    }
    return String(view);
  }

  restore() {
    const views = [location.hash.slice(1), this.savedView].map((text) => new URLSearchParams(text));
    const given = views.find((view) => view.get("profile") === this.stamp);
    const view = { ...this.defaults };
    for (const [key, { read }] of Object.entries(this.fields)) {
      if (given?.has(key)) view[key] = read(given.get(key), view) ?? view[key];
    }
    clearTimeout(this.timer);
    this.isRestoring = true;
    this.state.set(view);
    Object.assign(this, { isRestoring: false, noted: this.view, isPending: false, gesture: null });
  }

  note(gesture) {
    const { view } = this;
    if (this.isRestoring || view === this.noted) return;
    clearTimeout(this.timer);
    if (gesture && gesture === this.gesture) {
      this.isPending = true;
      this.timer = setTimeout(() => this.finishStep(), GESTURE_PAUSE);
    } else {
      this.finishStep();
      history.pushState(null, "", `#${view}`);
    }
    Object.assign(this, { noted: view, gesture });
  }

  finishStep() {
    if (this.isPending) history.replaceState(null, "", `#${this.noted}`);
    this.isPending = false;
  }
}

/** Downloads a copy of the page that opens on this view, since an attachment has no address. */
function saveView(view) {
  const parts = [notice, ...document.querySelectorAll("body > script")].map((one) => one.outerHTML);
  const body = `<body data-view="${view.replaceAll("&", "&amp;")}">`;
  const page = ['<!doctype html>\n<html lang="en">', document.head.outerHTML, body, ...parts];
  const href = URL.createObjectURL(new Blob(page, { type: "text/html" }));
  const name = decodeURIComponent(location.pathname.split("/").at(-1)).replace(
    /(-view)?\.html?$/,
    "",
  );
  h("a", { href, download: `${name || "profile"}-view.html` }).click();
  setTimeout(() => URL.revokeObjectURL(href), MINUTE);
}
