// The colours of images, categories and changes, each the same in every panel.

// Hue and saturation, for the costliest images or functions in order.
const TONES = [
  [27, 92],
  [168, 52],
  [46, 88],
  [350, 74],
  [272, 56],
  [192, 62],
  [316, 46],
];
const KERNEL_TONE = [217, 78];
const PYTHON_TONE = [96, 46];
const OTHER_TONE = [30, 14];
const NEUTRAL_TONE = [220, 10];
const CATEGORY_TONES = {
  application: TONES[0],
  math: TONES[2],
  mpi: TONES[5],
  threading: TONES[4],
  memory: TONES[1],
  io: TONES[3],
  kernel: KERNEL_TONE,
};
// These are hatched too, since they are mostly waiting.
const WAITING_CATEGORIES = ["mpi", "threading"];
const GREW_HUE = 6;
const SHRANK_HUE = 212;

class Colors {
  /** `ranked` lists the images that deserve a colour of their own, the costliest first. */
  constructor({ images }, ranked, isDark) {
    this.isDark = isDark;
    this.tones = images.map((image) => (image.path ? OTHER_TONE : NEUTRAL_TONE));
    const unused = [...TONES];
    this.named = ranked.filter((image) => {
      const { isKernel, isPython } = images[image];
      const tone = isKernel ? KERNEL_TONE : isPython ? PYTHON_TONE : unused.shift();
      return tone && (this.tones[image] = tone);
    });
    const style = getComputedStyle(document.documentElement);
    for (const name of [
      "text",
      "ink",
      "muted",
      "line",
      "surface",
      "sunken",
      "accent",
      "match",
      "sans",
    ]) {
      this[name] = style.getPropertyValue(`--${name}`);
    }
  }

  /** For bars and legends. An image of -1 is all those without a colour. */
  solid(image) {
    return this.ofTone(this.tones[image]);
  }

  /** For the nth of a few things, or for the rest if that is -1. */
  series(index) {
    return this.ofTone(TONES[index]);
  }

  category(name) {
    return name === "idle" ? this.sunken : this.ofTone(CATEGORY_TONES[name]);
  }

  ofTone([hue, saturation] = OTHER_TONE) {
    return this.isDark ? hsl(hue, saturation * 0.72, 56) : hsl(hue, saturation, 62);
  }

  /** For a box with text on it. `seed` varies the shade, so that neighbours stand apart. */
  box(image, seed, isInlined) {
    const [hue, saturation] = this.tones[image] ?? NEUTRAL_TONE;
    const shade = (Math.imul(seed + 1, 0x9e3779b1) >>> 29) - 3.5;
    const paler = (isInlined ? 9 : 0) + (saturation < 20 ? 7 : 0);
    return this.isDark
      ? hsl(hue + shade, saturation * 0.8, 61 + shade + paler * 0.8)
      : hsl(hue + shade, saturation, 73 + shade + paler);
  }

  /** `strength` runs from -1, for all that shrank most, to 1. */
  change(strength) {
    const size = Math.abs(strength);
    const hue = size < 0.02 ? NEUTRAL_TONE[0] : strength > 0 ? GREW_HUE : SHRANK_HUE;
    const saturation = size < 0.02 ? NEUTRAL_TONE[1] : 35 + 55 * Math.sqrt(size);
    return this.isDark
      ? hsl(hue, saturation * 0.72, 24 + 21 * size)
      : hsl(hue, saturation, 90 - 24 * size);
  }
}

function hsl(hue, saturation, lightness) {
  return `hsl(${Math.round(hue)} ${Math.round(saturation)}% ${Math.round(lightness)}%)`;
}

function categoryClass(name) {
  return WAITING_CATEGORIES.includes(name) ? ".waiting" : name === "idle" ? ".idle" : "";
}

function categorySwatch(colors, name) {
  return h(`span.swatch${categoryClass(name)}`, {
    style: { backgroundColor: colors.category(name) },
  });
}

/** Fills a path on a canvas as the category's swatch is filled. */
function fillCategory(context, colors, name, path) {
  context.fillStyle = colors.category(name);
  context.fill(path);
  if (!WAITING_CATEGORIES.includes(name)) return;
  const tile = h("canvas", { width: 7, height: 7 });
  const pen = tile.getContext("2d");
  pen.fillStyle = "rgb(255 255 255 / 55%)";
  for (let at = 0; at < 7; at++) pen.fillRect(at, 6 - at, 1.5, 1);
  context.fillStyle = context.createPattern(tile, "repeat");
  context.fill(path);
}

/** An outline in two tones, of which one stands out from any colour in either theme. */
function paintCursor(context, colors, left, top, width, height) {
  for (const [color, thickness] of [
    [colors.surface, 4],
    [colors.text, 2],
  ]) {
    context.strokeStyle = color;
    context.lineWidth = thickness;
    context.strokeRect(
      left + thickness / 2,
      top + thickness / 2,
      width - thickness,
      height - thickness,
    );
  }
}
