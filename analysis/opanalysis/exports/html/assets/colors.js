// A colour stands for an image, the same in every panel. In a comparison it stands for change.

// Hue and saturation, for the costliest images in order.
const IMAGE_TONES = [
  [27, 92],
  [168, 52],
  [46, 88],
  [350, 74],
  [96, 46],
  [272, 56],
  [192, 62],
  [316, 46],
];
const KERNEL_TONE = [217, 78];
const OTHER_TONE = [30, 14];
const NEUTRAL_TONE = [220, 10];
const GREW_HUE = 6;
const SHRANK_HUE = 212;

class Colors {
  /** `ranked` lists the images that deserve a colour of their own, the costliest first. */
  constructor(images, ranked, isDark) {
    this.isDark = isDark;
    this.tones = images.map((image) => (image.path ? OTHER_TONE : NEUTRAL_TONE));
    const unused = [...IMAGE_TONES];
    this.named = ranked.filter((image) => {
      const tone = images[image].isKernel ? KERNEL_TONE : unused.shift();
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
    const [hue, saturation] = this.tones[image] ?? OTHER_TONE;
    return this.isDark ? hsl(hue, saturation * 0.72, 52) : hsl(hue, saturation, 62);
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
