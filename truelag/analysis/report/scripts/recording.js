// Draws a recording that recording_plot.py describes, with a lane for each channel.

const PLOT_MARGIN = {l: 60, r: 10, t: 0, b: 22};
const COVERED_COLOUR = "#e2b252";
const MAX_LINEAR_WAIT_S = 1, LEAST_WAIT_S = 1e-3;  // beside a longer outage, stalls show only on a logarithmic axis
const LANE_TITLE_PX = 18, STRIP_PX = 8;

function timeAxis(begin, end, box) {
  const nticks = Math.floor(box.clientWidth / 60);
  return {...AXIS_STYLE, range: [begin, end], nticks, showline: true, ticksuffix: " s", tickformat: ",~r"};
}

/** Returns the traces of one channel: its waits, the parts that were replayed, and the moments that caused falls. */
function laneTraces({duration_s, span_s, waits_s}, {moments, covered_s}, floor) {
  const waits = [...waits_s, waits_s.at(-1)], times = waits.map((_, at) => Math.min(at * span_s, duration_s));
  const waitAt = time => Math.max(...[0, 1].map(next => waits[Math.floor(time / span_s) + next] ?? 0), floor);
  const say = (time, text) => `${formatNumber(time, 6)} s: ${text}`;
  return [
    {
      name: "waits", x: times, y: waits.map(wait => Math.max(wait, floor)), mode: "lines", fill: "tozeroy",
      line: {shape: "hv", width: 1, color: COLOURS.blue}, fillcolor: COLOURS.pale,
      hoverinfo: "text", hovertext: waits.map((wait, at) => say(times[at], `up to ${formatValue(wait, "s")}`)),
    },
    {
      name: "covered", x: covered_s.flatMap(span => [...span, null]), y: covered_s.flatMap(() => [0, 0, null]),
      mode: "lines+markers", line: {width: 4, color: COVERED_COLOUR}, hoverinfo: "skip",
      marker: {symbol: "line-ns", size: 4, line: {width: 2, color: COVERED_COLOUR}},  // shows a span under a pixel
    },
    {
      name: "moments", x: moments.map(one => one.time_s), y: moments.map(one => waitAt(one.time_s)), mode: "markers",
      marker: {symbol: "triangle-down", size: 13, color: COLOURS.red, line: {width: 1, color: "#fff"}},
      hoverinfo: "text", cliponaxis: false,
      hovertext: moments.map(one => say(one.time_s, `${one.fell} of ${one.met} fell`)),
    },
  ];
}

function drawRecording(figure, lanes, marks) {
  const box = figure.querySelector(".plot"), lanePx = box.clientWidth < 500 ? 80 : 120, areaPx = lanePx * lanes.length;
  const waits = lanes.flatMap(lane => lane.waits_s), longest = Math.max(...waits, LEAST_WAIT_S);
  const isLog = longest > MAX_LINEAR_WAIT_S, floor = isLog ? LEAST_WAIT_S : 0;
  const layout = plotLayout({
    margin: PLOT_MARGIN, hovermode: "closest",
    xaxis: {...timeAxis(0, Math.max(...lanes.map(lane => lane.duration_s)), box), anchor: "free", position: 0},
  });
  const traces = lanes.flatMap((lane, at) => {
    const share = px => (areaPx - (at + 1) * lanePx + px) / areaPx;  // of a height above the lane's foot
    const [main, strip] = [2 * at + 2, 2 * at + 3];
    const domain = [share(STRIP_PX), share(lanePx - LANE_TITLE_PX)];
    layout[`yaxis${main}`] = {...valueAxis([floor, longest], "s", isLog, 3, 0), domain};
    layout[`yaxis${strip}`] = {visible: false, fixedrange: true, range: [-1, 1], domain: [share(0), share(STRIP_PX)]};
    figure.querySelectorAll(".waits b")[at].style.top = `${at * lanePx - 4}px`;
    const placed = trace => ({...trace, yaxis: `y${trace.name === "covered" ? strip : main}`});
    return laneTraces(lane, marks[at], floor).map(placed);
  });
  box.style.height = `${areaPx + PLOT_MARGIN.b}px`;
  Plotly.newPlot(box, traces, layout, {...PLOT_CONFIG, doubleClick: "reset"});
}
