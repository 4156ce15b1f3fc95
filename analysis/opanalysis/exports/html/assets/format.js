// Numbers and times as text. Times are in the reader's zone.

const SECOND = 1000;
const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;

const WHOLE_NUMBER = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const ROUND_NUMBER = new Intl.NumberFormat("en-US", {
  notation: "compact",
  maximumSignificantDigits: 3,
});

function formatCount(count) {
  return WHOLE_NUMBER.format(count);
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

function countsNanoseconds(event) {
  return ["cpu-clock", "task-clock"].includes(event.name.split(":")[0]);
}

/** A cost is the sum of the samples' periods. */
function formatCost(event, cost) {
  return countsNanoseconds(event) ? formatDuration(cost / 1e6) : ROUND_NUMBER.format(cost);
}

function formatRate(event, cost, milliseconds) {
  const perSecond = (cost * SECOND) / milliseconds;
  if (!countsNanoseconds(event)) return `${ROUND_NUMBER.format(perSecond)}/s`;
  const cpus = ROUND_NUMBER.format(perSecond / 1e9);
  return `${cpus} CPU${cpus === "1" ? "" : "s"}`;
}

function formatDuration(milliseconds) {
  const units = [
    [2 * DAY, DAY, "days"],
    [2 * HOUR, HOUR, "h"],
    [2 * MINUTE, MINUTE, "min"],
    [SECOND, SECOND, "s"],
  ];
  const [, size, unit] = units.find(([least]) => milliseconds >= least) ?? [0, 1, "ms"];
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
  const parts = new Intl.DateTimeFormat("en-US", { timeZoneName: "short" }).formatToParts(time);
  return parts.find((part) => part.type === "timeZoneName").value;
}

function sentence(text) {
  return /^[a-z]+ /.test(text) ? text[0].toUpperCase() + text.slice(1) : text;
}
