// Builds elements. Strings only ever become text nodes: the page's policy forbids parsing HTML.

/** `tag` may carry classes, as in "td.number". Attributes named on... are listeners. */
function h(tag, attributes = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) element.addEventListener(key.slice(2), value);
    else if (key === "style") Object.assign(element.style, value);
    else if (value !== null && value !== undefined) element.setAttribute(key, value);
  }
  return fill(element, children);
}

/** Replaces the children. Lists are flattened, and what is null or false is left out. */
function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

/** Buttons of which one is pressed: `choices` pairs values of `state[key]` with their labels. */
function switcher(state, key, label, choices) {
  const buttons = choices.map(([value, text]) =>
    h("button", { onclick: () => state.set({ [key]: value }) }, text),
  );
  state.watch([key], () => {
    buttons.forEach((button, at) =>
      button.setAttribute("aria-pressed", choices[at][0] === state[key]),
    );
  });
  return h("div.switcher", { role: "group", "aria-label": label }, buttons);
}

function swatch(color) {
  return h("span.swatch", { style: { background: color } });
}

/** Clears a canvas, and returns a context that takes CSS pixels and is sharp on any screen. */
function freshContext(canvas, width, height) {
  const ratio = window.devicePixelRatio;
  canvas.width = Math.round(width * ratio);
  canvas.height = Math.round(height * ratio);
  canvas.style.height = `${height}px`;
  const context = canvas.getContext("2d");
  context.scale(ratio, ratio);
  context.textBaseline = "middle";
  return context;
}

function onWidthChange(element, react) {
  let width = element.clientWidth;
  new ResizeObserver(() => {
    if (element.clientWidth === width) return;
    width = element.clientWidth;
    requestAnimationFrame(react);
  }).observe(element);
}

function clamp(value, low, high) {
  return Math.max(low, Math.min(high, value));
}

/** Runs `keys[event.key]`, unless the browser has a better claim to the key. */
function dispatchKey(event, keys) {
  if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(keys, event.key)) return;
  event.preventDefault();
  keys[event.key]();
}

const tooltip = {
  element: h("div.tooltip", { role: "tooltip", hidden: "" }),

  show(pointer, ...children) {
    const element = fill(this.element, children);
    element.hidden = false;
    const room = document.documentElement.clientWidth - element.offsetWidth - 8;
    const fitsBelow = pointer.clientY + 18 + element.offsetHeight < window.innerHeight;
    element.style.left = `${clamp(pointer.clientX + 12, 8, room)}px`;
    element.style.top = `${pointer.clientY + (fitsBelow ? 18 : -10 - element.offsetHeight)}px`;
  },

  hide() {
    this.element.hidden = true;
  },
};

/** A list of [label, value]. */
function factList(facts) {
  const pairs = facts
    .filter(Boolean)
    .map(([label, value]) => [h("dt", {}, label), h("dd", {}, value)]);
  return h("dl.facts", {}, pairs);
}
