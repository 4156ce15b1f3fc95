// The list of panels. A new one is a script that calls `addPanel`, named in document.py.

const panels = [];

/**
 * `id` and `title` name it. `isHalf(data)` lets it share a row on a wide screen, and
 * `isWanted(data)` can leave it out. `mount(state, body, tools)` fills its body and the bar beside
 * its title, which are in the document by then, and follows the reader with `state.watch`.
 */
function addPanel(panel) {
  panels.push({ isHalf: () => false, isWanted: () => true, ...panel });
}

function mountPanels(state, container) {
  const mounts = panels
    .filter((panel) => panel.isWanted(state.data))
    .map(({ id, title, isHalf, mount }) => {
      const [tools, body] = [h("div.tools"), h("div.body")];
      const head = h("header", {}, h("h2", {}, title), tools);
      container.append(
        h(
          `section.panel${isHalf(state.data) ? ".half" : ""}`,
          { id, "aria-label": title },
          head,
          body,
        ),
      );
      return () => mount(state, body, tools);
    });
  for (const mount of mounts) mount();
  state.watch(["evidence"], () => {
    for (const panel of container.children) {
      panel.classList.toggle("evidence", panel.id === state.evidence);
    }
  });
}

function showPanel(id) {
  document.getElementById(id)?.scrollIntoView({ block: "nearest" });
}

/** "Old" or "New" in a comparison. */
function sideLabel(side) {
  return side ? "New" : "Old";
}
