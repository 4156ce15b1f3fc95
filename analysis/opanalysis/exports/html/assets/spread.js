// How each function's cost is spread over the ranks, threads or hosts. The figures and the test are
// those of `opctl report --imbalance`, made here since they follow the selected range.

// The chance that sampling alone makes any function significant.
const FALSE_ALARMS = 0.01;

/** Returns a Map of functions to their { min, mean, max, excess, outlier, isHigh, isSignificant }. */
function spreadsOf(tree, groupsByUnit, compared) {
  const [cells] = tree.cells;
  const count = compared.length;
  const scratch = new Float64Array(tree.functionCount);
  const spreads = new Map();
  // A unit that is skipped has no cost, and so the least.
  const skipTo = (spread, at) => {
    if (spread.next < at && spread.min) Object.assign(spread, { min: 0, minAt: spread.next });
  };
  let period = 1;
  compared.forEach((unit, at) => {
    const groups = groupsByUnit[unit];
    period = Math.max(period, cells.total(groups, "cost") / (cells.total(groups, "samples") || 1));
    cells.eachCost(groups, tree.chargedTo, scratch, (number, cost) => {
      let spread = spreads.get(number);
      if (!spread) {
        spreads.set(
          number,
          (spread = { sum: 0, next: 0, min: Infinity, minAt: 0, max: 0, maxAt: 0 }),
        );
      }
      skipTo(spread, at);
      spread.next = at + 1;
      spread.sum += cost;
      if (cost > spread.max) [spread.max, spread.maxAt] = [cost, at];
      if (cost < spread.min) [spread.min, spread.minAt] = [cost, at];
    });
  });
  const least = Math.log((2 * count * spreads.size) / FALSE_ALARMS);
  for (const spread of spreads.values()) {
    skipTo(spread, count);
    const { sum, min, max } = spread;
    const [mean, isHigh] = [sum / count, (min + max) * count >= 2 * sum];
    Object.assign(spread, {
      mean,
      isHigh,
      excess: max - mean,
      outlier: max === min ? NONE : compared[isHigh ? spread.maxAt : spread.minAt],
      isSignificant: chernoffExponent((isHigh ? max : min) / period, mean / period) > least,
    });
  }
  return spreads;
}

/** A Poisson count strays this far from its mean with a chance below exp(-result). */
function chernoffExponent(count, mean) {
  return mean - count + (count ? count * Math.log(count / mean) : 0);
}

/** The function with the largest excess among those that pass, or NONE. */
function mostUneven(spreads, passes = () => true) {
  let found = NONE;
  for (const [number, spread] of spreads) {
    if (passes(spread) && spread.excess > (spreads.get(found)?.excess ?? -1)) found = number;
  }
  return found;
}

/**
 * Of too many units, one in every `step` is `shown`: the selected one, or else the furthest from
 * the mean, so that no outlier is averaged away.
 */
function representatives({ compared, unit }, distances, most) {
  const step = Math.ceil(compared.length / most);
  const shown = [];
  for (let first = 0; first < compared.length; first += step) {
    const some = compared.slice(first, first + step);
    shown.push(some.includes(unit) ? unit : furthest(distances, some));
  }
  return { shown, step };
}

function furthest(distances, units) {
  return units.reduce((best, unit) => (distances[unit] > distances[best] ? unit : best), units[0]);
}
