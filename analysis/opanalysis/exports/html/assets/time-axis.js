// Maps time to a place from 0 to 1. Long gaps are drawn short, or two runs a week apart would vanish.

const TICK_STEPS = [
  ...[1, 2, 5, 10, 15, 30].map((count) => count * SECOND),
  ...[1, 2, 5, 10, 15, 30].map((count) => count * MINUTE),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
  ...[1, 2, 7, 14, 28, 91, 364].map((count) => count * DAY),
];

class TimeAxis {
  constructor({ bars, gaps }) {
    Object.assign(this, { bars, gaps, start: bars[0][0], end: bars.at(-1)[1] });
    const sampled = this.sampledIn(this.start, this.end);
    this.longestGap = sampled * Math.min(0.12, 0.5 / gaps.length);
    this.length = this.drawnUntil(this.end) || 1;
    this.places = bars.map((bar) => bar.map((time) => this.place(time)));
    this.lengths = bars.map((bar) => this.sampledIn(...bar) || 1);
    this.usualLength = [...this.lengths].sort((a, b) => a - b)[bars.length >> 1];
  }

  /** The highest cost in a millisecond. That of a sliver of a time slice is mostly chance. */
  peakRate(costs) {
    const rates = costs.map((cost, bar) => cost / this.lengths[bar]);
    const ofLong = rates.filter((_, bar) => this.lengths[bar] > this.usualLength / 10);
    return largestOf(ofLong) || largestOf(rates);
  }

  /** For how long sampling was on between two times. */
  sampledIn(start, end) {
    const overlap = (gap) => Math.max(Math.min(gap[1], end) - Math.max(gap[0], start), 0);
    return this.gaps.reduce((left, gap) => left - overlap(gap), end - start);
  }

  drawnUntil(time) {
    let drawn = time - this.start;
    for (const [start, end] of this.gaps) {
      if (start >= time) break;
      drawn -= (Math.min(time, end) - start) * Math.max(1 - this.longestGap / (end - start), 0);
    }
    return drawn;
  }

  place(time) {
    return this.drawnUntil(time) / this.length;
  }

  nearestBar(place) {
    const distances = this.places.map(([start, end]) => Math.max(start - place, place - end));
    return distances.indexOf(Math.min(...distances));
  }

  /** Round times outside the gaps, as [place, label], at least `spacing` apart. */
  ticks(spacing) {
    const step = TICK_STEPS.find((one) => one / this.length >= spacing) ?? TICK_STEPS.at(-1);
    const edges = [this.start, ...this.gaps.flat(), this.end];
    const ticks = [];
    let day = formatDate(this.start);
    for (let at = 0; at < edges.length; at += 2) {
      const zone = new Date(edges[at]).getTimezoneOffset() * MINUTE;
      for (
        let time = Math.ceil((edges[at] - zone) / step) * step + zone;
        time <= edges[at + 1];
        time += step
      ) {
        const place = this.place(time);
        if (ticks.length && place - ticks.at(-1)[0] < spacing * 0.99) continue;
        const clock = formatClock(time).slice(0, step < MINUTE ? 8 : 5);
        const date = formatDate(time);
        ticks.push([
          place,
          step >= DAY ? date : date === day ? clock : `${date.slice(5)} ${clock}`,
        ]);
        day = date;
      }
    }
    return ticks;
  }
}
