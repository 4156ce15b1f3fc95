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
  const state = new State(await unpack(document.getElementById("data").textContent));
  followTheme(state);
  const main = h("main");
  document.body.append(pageHeader(state), main, tooltip.element);
  mountPanels(state, main);
  window.addEventListener("scroll", () => tooltip.hide(), { capture: true, passive: true });
  notice.remove();
  document.body.dataset.state = "ready";
} catch (error) {
  notice.textContent = window.DecompressionStream
    ? `This profile cannot be shown (${error.message}). If the file was changed, export it again.`
    : "This browser is too old. The page needs Firefox 113, Chrome 103, Safari 16.4 or later.";
  document.body.dataset.state = "failed";
  throw error;
}
