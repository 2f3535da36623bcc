// Plays the two episodes that fall_film.py describes as stick figures, above the age at their motors.

const ELEVATION_RAD = 0.3;
const STAGE = {width: 1.6, above: 0.25, below: 0.24, limb: 0.036, head: 0.07, neck: 0.13};  // in sizes of the robot
const GRID_M = 0.25;

function svgElement(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

/** Returns a point for each body in each frame, as [to the right, away from the camera, up]. */
function decodePoses(moves) {
  const bodies = moves.map(body => body.map(steps => steps.map((sum => step => sum += step)(0))));
  return moves[0][0].map((_, frame) => bodies.map(body => body.map(values => values[frame])));
}

function centreOf(points) {
  return [0, 1, 2].map(axis => points.reduce((sum, point) => sum + point[axis], 0) / points.length);
}

/** Returns the lines of a grid on the ground around a point. They run along and across the robot's heading. */
function groundLines([x, y], step, reach) {
  return [1, -1].flatMap(sign => {
    const first = Math.ceil((x + sign * y - reach) / step), last = Math.floor((x + sign * y + reach) / step);
    return Array.from({length: last - first + 1}, (_, at) => [-reach, reach].map(along => {
      const across = (first + at) * step - x - sign * y;
      return [x + (across + along) / 2, y + sign * (across - along) / 2, 0];
    }));
  });
}

/** Returns a pose's shapes, as lists of points: a line for each body, and a plate between each two that share a parent. */
function shapesOf(pose, parents) {
  return pose.flatMap((point, body) => {
    const line = [pose[parents[body]], point];
    const siblings = pose.filter((_, other) => other > body && parents[other] === parents[body]);
    return body ? [line, ...siblings.map(sibling => [...line, sibling])] : [];
  });
}

function headOf(pose, {parents, torso, size}) {
  const shoulders = centreOf(pose.filter((_, body) => body && parents[body] === torso));
  const spine = shoulders.map((value, axis) => value - pose[0][axis]);
  return shoulders.map((value, axis) => value + STAGE.neck * size * spine[axis] / (Math.hypot(...spine) || 1));
}

/** Draws a pose over its shadow and the ground. The camera follows the robot, and limbs further away are paler. */
function drawPose(svg, pose, film) {
  const {parents, torso, size, metre} = film, middle = centreOf(pose), limb = STAGE.limb * size;
  const project = ([x, y, z]) => [x - middle[0], -z * Math.cos(ELEVATION_RAD) - (y - middle[1]) * Math.sin(ELEVATION_RAD)];
  const path = (shapes, kind, width, style = "") => svgElement("path", {
    d: shapes.map(shape => `M${shape.map(project).join("L")}Z`).join(""), class: kind, "stroke-width": width, style,
  });
  const shapes = shapesOf(pose, parents), depth = shape => (centreOf(shape)[1] - middle[1]) / size;
  const paleness = shape => Math.round(Math.min(Math.max(300 * depth(shape), 0), 45));
  const shade = shape => `color: color-mix(in srgb, currentColor, #fff ${paleness(shape)}%)`;
  svg.replaceChildren(
    path(groundLines(middle, GRID_M * metre * Math.SQRT2, 0.75 * size), "ground", limb / 6),
    path(shapes.map(shape => shape.map(([x, y]) => [x, y, 0])), "shadow", limb),
    ...shapes.sort((one, other) => depth(other) - depth(one)).map(shape => path([shape], "limb", limb, shade(shape))),
    ...torso === null ? [] : [path([[headOf(pose, film)]], "head", 2 * STAGE.head * size)],
  );
}

class Player {
  constructor(figure, film) {
    const controls = ["button", "input", "output", ".cursor"].map(selector => figure.querySelector(selector));
    [this.button, this.slider, this.output, this.cursor] = controls;
    this.film = film;
    this.stages = figure.querySelectorAll(".stages svg");
    this.poses = film.tracks.map(track => decodePoses(track.moves));
    const top = Math.max(...this.poses[0].flat().map(point => point[2])) + STAGE.above * film.size;
    const box = [-STAGE.width / 2 * film.size, -top, STAGE.width * film.size, top + STAGE.below * film.size];
    for (const svg of this.stages) svg.setAttribute("viewBox", box.join(" "));
    this.slider.max = film.times_s.length - 1;
    this.slider.addEventListener("input", () => { this.pause(); this.show(this.slider.valueAsNumber); });
    this.button.addEventListener("click", () => this.request ? this.pause() : this.play());
    this.drawAges(figure.querySelector(".ages"));
    this.show(film.opening);
  }

  drawAges(holder) {
    const {times_s, tracks, fall} = this.film, box = holder.querySelector(".plot"), margin = {...PLOT_MARGIN, t: 4};
    const traces = [COLOURS.blue, COLOURS.red].map((color, at) => ({
      x: times_s, y: tracks[at].ages_s, mode: "lines", line: {width: 1.5, color},
    }));
    box.style.height = box.clientWidth < 500 ? "84px" : "130px";
    holder.querySelector(".rail").style.inset = [..."trbl"].map(side => `${margin[side]}px`).join(" ");
    Plotly.newPlot(box, traces, plotLayout({
      margin, xaxis: timeAxis(times_s[0], times_s.at(-1), box),
      yaxis: valueAxis([0, ...tracks.flatMap(track => track.ages_s)], "s", false, 3, 0),
      shapes: [{
        type: "rect", x0: times_s[fall], x1: times_s.at(-1), yref: "paper", y0: 0, y1: 1, layer: "below",
        fillcolor: COLOURS.load, line: {width: 0},
      }],
    }), {...PLOT_CONFIG, staticPlot: true});
  }

  show(frame) {
    const {times_s, tracks} = this.film, time = times_s[frame];
    this.stages.forEach((svg, at) => drawPose(svg, this.poses[at][frame], this.film));
    this.slider.value = frame;
    this.cursor.style.left = `${100 * (time - times_s[0]) / (times_s.at(-1) - times_s[0])}%`;
    this.output.value = `${formatValue(tracks[1].ages_s[frame], "s")} at ${time.toFixed(2)} s of the episode`;
  }

  /** Plays in real time from the slider's place, or from the start if the robot is already toppling there. */
  play() {
    const {times_s, opening} = this.film, frame = this.slider.valueAsNumber;
    const offset = times_s[frame < opening ? frame : 0] - performance.now() / 1000;
    const advance = () => {
      const next = times_s.findIndex(time => time >= offset + performance.now() / 1000);
      this.show(next < 0 ? times_s.length - 1 : next);
      if (next < 0) this.pause();
      else this.request = requestAnimationFrame(advance);
    };
    this.button.textContent = "Pause";
    advance();
  }

  pause() {
    cancelAnimationFrame(this.request);
    this.request = null;
    this.button.textContent = "Play";
  }
}
