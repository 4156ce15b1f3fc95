// The rows of the heat map: which units they show, and the cost of each category in each bar.

const MOST_HEAT_ROWS = 64;

/**
 * Returns `rows` of { unit, first, last, whole, bars }. Where the units are too many, a row is for
 * those from `first` to `last`, and shows the one that is furthest from the mean, so that no outlier
 * is averaged away. The furthest of all is `outlier`.
 */
function heatRows(state) {
  const { tree, units, data, groupsByUnit } = state;
  const [cells] = tree.cells;
  const byCategory = (groups) => cells.sum(groups, "cost", data.categories.length, tree.categories);
  const { wholes, distances } = state.derived("heat distances", [groupsByUnit], () => {
    const wholes = groupsByUnit.map(byCategory);
    const means = data.categories.map(
      (_, at) => sumOf(wholes.map((one) => one[at])) / wholes.length,
    );
    const distance = (whole) => sumOf(whole.map((cost, at) => Math.abs(cost - means[at])));
    return { wholes, distances: wholes.map(distance) };
  });
  const allGroups = state.derived("heat groups", [tree, units], () => cells.groupsByUnit(units));
  const step = Math.ceil(wholes.length / MOST_HEAT_ROWS);
  const rows = [];
  for (let first = 0; first < wholes.length; first += step) {
    const last = Math.min(first + step, wholes.length) - 1;
    const isChosen = first <= state.unit && state.unit <= last;
    const unit = isChosen ? state.unit : furthest(distances, first, last);
    const bars = cells.groupsByBar(allGroups[unit], data.sides[0].bars.length).map(byCategory);
    rows.push({ unit, first, last, whole: wholes[unit], bars });
  }
  return { rows, step, outlier: furthest(distances, 0, wholes.length - 1) };
}

function furthest(distances, first, last) {
  let found = first;
  for (let unit = first; unit <= last; unit++) if (distances[unit] > distances[found]) found = unit;
  return found;
}
