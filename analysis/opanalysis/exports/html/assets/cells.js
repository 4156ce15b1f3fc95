// Samples and costs by location, by bar of the timeline and by a key, as cells.py wrote them.
// A group is the cells of one location in one bar.

const NONE = -1;

class Cells {
  constructor({ locations, bars, starts, keySteps, samples, events }) {
    Object.assign(this, { locations, bars, starts, samples, cost: events });
    this.keys = new Int32Array(keySteps.length);
    for (let cell = 0, key = 0; cell < keySteps.length; cell++) {
      this.keys[cell] = key = (key + keySteps[cell]) | 0;
    }
  }

  /** The groups in a `range` of bars, and of one `unit` of some `units`. Each may be left out. */
  groups({ range, units, unit = NONE } = {}) {
    const found = [];
    for (let group = 0; group < this.bars.length; group++) {
      if (range && (this.bars[group] < range[0] || this.bars[group] > range[1])) continue;
      if (unit === NONE || this.unitOf(group, units) === unit) found.push(group);
    }
    return found;
  }

  unitOf(group, units) {
    return units.ofLocation[this.locations[group]] - 1;
  }

  /** For each unit, its groups in a range. */
  groupsByUnit(units, range) {
    const found = units.names.map(() => []);
    for (const group of this.groups({ range })) found[this.unitOf(group, units)]?.push(group);
    return found;
  }

  groupsByBar(groups, barCount) {
    const found = Array.from({ length: barCount }, () => []);
    for (const group of groups) found[this.bars[group]].push(group);
    return found;
  }

  /** Sums "samples" or "cost" into `size` places: by key, or by what `placeOf` has for the key. */
  sum(groups, column, size, placeOf = null) {
    const { starts, keys } = this;
    const [values, sums] = [this[column], new Float64Array(size)];
    for (const group of groups) {
      for (let cell = starts[group], end = starts[group + 1]; cell < end; cell++) {
        sums[placeOf ? placeOf[keys[cell]] : keys[cell]] += values[cell];
      }
    }
    return sums;
  }

  total(groups, column) {
    const values = this[column];
    let total = 0;
    for (const group of groups) {
      for (let cell = this.starts[group]; cell < this.starts[group + 1]; cell++)
        total += values[cell];
    }
    return total;
  }

  /** Calls `visit(place, cost)` for each place with a cost. `scratch` is all 0, before and after. */
  eachCost(groups, placeOf, scratch, visit) {
    const { starts, keys, cost } = this;
    const places = [];
    for (const group of groups) {
      for (let cell = starts[group], end = starts[group + 1]; cell < end; cell++) {
        const place = placeOf[keys[cell]];
        if (!scratch[place] && cost[cell]) places.push(place);
        scratch[place] += cost[cell];
      }
    }
    for (const place of places) {
      visit(place, scratch[place]);
      scratch[place] = 0;
    }
  }
}

function sumOf(numbers) {
  return numbers.reduce((sum, number) => sum + number, 0);
}

function largestOf(numbers) {
  return numbers.reduce((most, number) => Math.max(most, number), 0);
}
