// The rows of the heat map: which units they show, and the cost of each category in each bar.

const MOST_HEAT_ROWS = 64;

/** Returns `rows` of { unit, whole, bars }, each for `step` units, and the `outlier` of all. */
function heatRows(state) {
  const { tree, units, data, groupsByUnit, compared } = state;
  const [cells] = tree.cells;
  const byCategory = (groups) => cells.sum(groups, "cost", data.categories.length, tree.categories);
  const { wholes, distances } = state.derived("heat distances", [groupsByUnit], () => {
    const wholes = groupsByUnit.map(byCategory);
    const means = data.categories.map(
      (_, at) => sumOf(wholes.map((one) => one[at])) / compared.length,
    );
    const distance = (whole) => sumOf(whole.map((cost, at) => Math.abs(cost - means[at])));
    return { wholes, distances: wholes.map(distance) };
  });
  const allGroups = state.derived("heat groups", [tree, units], () => cells.groupsByUnit(units));
  const { shown, step } = representatives(state, distances, MOST_HEAT_ROWS);
  const rows = shown.map((unit) => {
    const bars = cells.groupsByBar(allGroups[unit], data.sides[0].bars.length).map(byCategory);
    return { unit, whole: wholes[unit], bars };
  });
  return { rows, step, outlier: furthest(distances, compared) };
}
