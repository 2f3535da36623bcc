// Joins each source's table, timelines and sections.

class Source {
  constructor(box, {sections, timelines}) {
    const atFirst = [...box.querySelectorAll(".stream")], cards = box.querySelectorAll(".timeline");
    this.box = box;
    this.sections = sections.map(html => html ?? atFirst.shift());  // a section is HTML until it is first shown
    this.rows = [];
    for (const row of box.querySelectorAll(".streams tbody tr")) this.rows[row.dataset.section] = row;
    this.timelines = timelines.map((data, at) => new Timeline(cards[at], data));
    for (const timeline of this.timelines) {
      timeline.onAim = lane => this.show(lane.section, true);
      timeline.zoom(timeline.whole);
    }
    const table = box.querySelector(".streams");
    table?.addEventListener("click", event => this.onTableClick(event));
    table?.addEventListener("input", event => event.target.closest("tbody") || filterRows(table));
  }

  /** Returns the timeline and the lane of a section's stream, or nothing if it has no lane. */
  laneOf(number) {
    const pairs = this.timelines.flatMap(timeline => timeline.lanes.map(lane => [timeline, lane]));
    return pairs.find(([, lane]) => lane.section === number) ?? [];
  }

  /** Shows or hides a stream's section and its lane. */
  show(number, isShown) {
    if (typeof this.sections[number] === "string") {
      const section = element("template", {innerHTML: this.sections[number]}).content.firstElementChild;
      this.box.append(this.sections[number] = section);
      watchCharts(section);
    }
    this.sections[number].hidden = !isShown;
    if (this.rows[number]) this.rows[number].querySelector("input").checked = isShown;
    const [timeline, lane] = this.laneOf(number);
    if (lane && lane.is_shown !== isShown) timeline.show(lane, isShown);
  }

  onTableClick(event) {
    const {target} = event, number = Number(target.closest("tr")?.dataset.section);
    if (target.matches("th button")) sortRows(target.parentElement);
    if (target.matches("tbody input")) this.show(number, target.checked);
    if (!target.matches("a")) return;
    event.preventDefault();
    this.show(number, true);
    const [timeline, lane] = this.laneOf(number);
    if (lane && target.matches(".peak")) timeline.goTo(lane, highest(lane.buckets).begin);
    else this.sections[number].scrollIntoView();
  }
}

loadPage().then(sources => {
  const boxes = document.querySelectorAll(".source");
  sources.forEach((source, at) => new Source(boxes[at], source));
  watchCharts(document);
});
