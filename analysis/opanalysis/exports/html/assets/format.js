// Numbers and times as text. Times are in the reader's zone. Intl is avoided: it is slow to start.

const SECOND = 1000;
const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;

function formatCount(count) {
  return count.toFixed(0).replace(/\B(?=(\d{3})+$)/g, ",");
}

/** To three digits, with a prefix such as G. */
function formatRoughly(number) {
  const thousands = clamp(Math.floor(Math.log10(number) / 3), 0, 6);
  return (
    formatNumber(number / 1000 ** thousands) + (thousands ? ` ${"kMGTPE"[thousands - 1]}` : "")
  );
}

function several(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function formatShare(share) {
  return share > 0 && share < 0.00005 ? "<0.01%" : `${(100 * share).toFixed(2)}%`;
}

function signed(number, digits) {
  const text = Math.abs(number).toFixed(digits);
  return Number(text) ? (number > 0 ? "+" : "-") + text : text;
}

/** A change of share, in percentage points. */
function formatPoints(change) {
  return signed(100 * change, 2);
}

function formatGrowth(before, after) {
  if (before && after) return `${signed(100 * (after / before - 1), 1)}%`;
  return before ? "gone" : after ? "new" : "";
}

/** Such as "-4.5 s (-75.0%)". */
function formatCostChange(event, before, after) {
  const growth = formatGrowth(before, after);
  return (
    formatSignedCost(event, after - before) + (growth && before !== after ? ` (${growth})` : "")
  );
}

function formatSignedCost(event, change) {
  return change ? (change > 0 ? "+" : "-") + formatCost(event, Math.abs(change)) : "0";
}

function countsNanoseconds(event) {
  return event.unit === "nanoseconds";
}

/** A cost is the sum of the samples' periods. */
function formatCost(event, cost) {
  return countsNanoseconds(event) ? formatDuration(cost / 1e6) : formatRoughly(cost);
}

function formatRate(event, cost, milliseconds) {
  const perSecond = (cost * SECOND) / milliseconds;
  if (!countsNanoseconds(event)) return `${formatRoughly(perSecond)}/s`;
  const cpus = formatNumber(perSecond / 1e9);
  return `${cpus} CPU${cpus === "1" ? "" : "s"}`;
}

function formatDuration(milliseconds) {
  const units = [
    [2 * DAY, DAY, "days"],
    [2 * HOUR, HOUR, "h"],
    [2 * MINUTE, MINUTE, "min"],
    [SECOND, SECOND, "s"],
  ];
  // Otherwise what rounds up to a limit would be "120 s", beside another's "2 min".
  const [, size, unit] = units.find(([least]) => milliseconds >= 0.995 * least) ?? [0, 1, "ms"];
  return `${formatNumber(milliseconds / size)} ${unit}`;
}

function formatNumber(number) {
  return number >= 100 ? formatCount(number) : String(Number(number.toPrecision(3)));
}

function twoDigits(...numbers) {
  return numbers.map((number) => String(number).padStart(2, "0"));
}

function formatDate(time) {
  const date = new Date(time);
  return twoDigits(date.getFullYear(), date.getMonth() + 1, date.getDate()).join("-");
}

function formatClock(time) {
  const date = new Date(time);
  return twoDigits(date.getHours(), date.getMinutes(), date.getSeconds()).join(":");
}

function formatSpan(start, end) {
  const day = formatDate(end) === formatDate(start) ? "" : `${formatDate(end)} `;
  return `${formatDate(start)} ${formatClock(start)} to ${day}${formatClock(end)}`;
}

function zoneName(time) {
  const minutes = -new Date(time).getTimezoneOffset();
  const offset = twoDigits(Math.floor(Math.abs(minutes) / 60), Math.abs(minutes) % 60).join(":");
  return minutes ? `UTC${minutes > 0 ? "+" : "-"}${offset}` : "UTC";
}

function sentence(text) {
  return /^[a-z]+ /.test(text) ? text[0].toUpperCase() + text.slice(1) : text;
}
