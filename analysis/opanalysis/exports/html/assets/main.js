// Opens the page. The body's data-state becomes "ready" once it is drawn, or "failed".

function followTheme(state) {
  const dark = window.matchMedia("(prefers-color-scheme: dark)");
  const follow = () => state.set({ theme: dark.matches ? "dark" : "light" });
  dark.addEventListener("change", follow);
  follow();
  state.watch(["theme"], () => (document.documentElement.dataset.theme = state.theme));
}

const notice = document.getElementById("notice");
try {
  const packed = document.getElementById("data").textContent;
  const state = new State(await unpack(packed));
  followTheme(state);
  // The packed data ends with its checksum.
  const address = new Address(
    state,
    packed.slice(-10).replace(/\W/g, ""),
    document.body.dataset.view,
  );
  const main = h("main");
  document.body.append(pageHeader(state, address), main, tooltip.element);
  mountPanels(state, main);
  main.after(selectionBar(state));
  window.addEventListener("scroll", () => tooltip.hide(), { capture: true, passive: true });
  notice.remove();
  showPanel(state.evidence || (state.cursor && "flame"));
  document.body.dataset.state = "ready";
} catch (error) {
  notice.textContent = window.DecompressionStream
    ? `This profile cannot be shown (${error.message}). If the file was changed, export it again.`
    : "This browser is too old. The page needs Firefox 113, Chrome 103, Safari 16.4 or later.";
  document.body.dataset.state = "failed";
  throw error;
}
