// A comparison's changes by function, in cost or in share as the reader has chosen.

class Changes {
  constructor({ sums, event, measure, isWholeRange }) {
    Object.assign(this, { sums, event, measure, isWholeRange, isByCost: measure === "cost" });
    // A share moves whenever another function does, so marks hold only for what was tested.
    this.isTested = isWholeRange && measure === event.view;
    this.significant = {
      functionTotal: new Set(this.isTested ? event.changedTotal : []),
      functionSelf: new Set(this.isTested ? event.changedSelf : []),
    };
    this.unpaired = new Set(event.unpaired);
  }

  /** A function's cost or share on one side. `part` is "functionTotal" or "functionSelf". */
  amount(side, part, number) {
    const { cost } = this.sums[side];
    return cost[part][number] / (this.isByCost ? 1 : cost.all || 1);
  }

  change(part, number) {
    return this.amount(1, part, number) - this.amount(0, part, number);
  }

  cell(part, number) {
    const [before, after] = [0, 1].map((side) => this.amount(side, part, number));
    const text = this.isByCost
      ? formatCostChange(this.event, before, after)
      : formatPoints(after - before);
    const isSignificant = this.significant[part].has(number);
    return [
      h(isSignificant ? (after > before ? "b.grew" : "b.shrank") : "span", {}, text),
      h("span.mark", {}, isSignificant ? "*" : this.unpaired.has(number) && "?"),
    ];
  }

  get columns() {
    const { event, isByCost } = this;
    const unit = isByCost ? "cost" : "share, in percentage points";
    const withCallees = event.hasStacks ? ", with all that it calls" : "";
    const change = (title, hint, part, classes) => ({
      title,
      hint,
      classes,
      value: (number) => Math.abs(this.change(part, number)),
      cell: (number) => this.cell(part, number),
    });
    const side = (at) => {
      const value = (number) => this.amount(at, "functionTotal", number);
      return {
        title: sideLabel(at),
        hint: `Its ${this.measure}${withCallees}`,
        classes: ".optional",
        value,
        cell: (number) =>
          isByCost ? formatCost(event, value(number)) : formatShare(value(number)),
      };
    };
    return [
      side(0),
      side(1),
      change(
        "Change",
        `Of its ${unit}${withCallees}`,
        "functionTotal",
        event.hasStacks ? ".optional" : "",
      ),
      event.hasStacks && change("Self", `Of its own code's ${unit}`, "functionSelf"),
    ].filter(Boolean);
  }

  get note() {
    const { event, significant } = this;
    if (!this.isWholeRange) return "Only the whole range is tested against sampling noise.";
    if (!this.isTested) return `Only the change of ${event.view} is tested against sampling noise.`;
    const noise = `sampling noise and a tolerance of ${event.tolerance}%`;
    return significant.functionTotal.size + significant.functionSelf.size
      ? `* The change of ${event.view} exceeds ${noise}.`
      : `No change of ${event.view} exceeds ${noise}.`;
  }

  /** The functions whose own code changed most: of those that are marked, if any were tested. */
  largest(count) {
    const { functionSelf } = this.sums[0].cost;
    const size = (number) => Math.abs(this.change("functionSelf", number));
    const numbers = [...(this.isTested ? this.significant.functionSelf : functionSelf.keys())];
    return numbers
      .filter(size)
      .sort((a, b) => size(b) - size(a))
      .slice(0, count);
  }
}
