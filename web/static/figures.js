// Draws each `.plot` as it comes into view. A page shows its text first, and loads Plotly only if it has a figure.
const OPTIONS = { displayModeBar: false, showTips: false, doubleClick: "reset+autosize" };

async function draw(plot) {
  await import("./plotly.js");
  const style = getComputedStyle(document.documentElement);
  const figure = JSON.parse(plot.dataset.figure, (key, value) =>
    key.endsWith("color") && value.startsWith("var(") ? style.getPropertyValue(value.slice("var(".length, -1)).trim() : value,
  );
  if (matchMedia("(pointer: coarse)").matches) figure.layout.dragmode = false; // a finger scrolls the page
  const first = !plot.data;
  await Plotly.react(plot, figure.data, figure.layout, OPTIONS);
  if (first) {
    plot.on("plotly_click", ({ points: [{ customdata }] }) => customdata && location.assign(customdata));
    resizes.observe(plot);
  }
}

const resizes = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const drawnWidth = Number(target.querySelector(".main-svg").getAttribute("width"));
    if (target.clientWidth && Math.abs(target.clientWidth - drawnWidth) > 1) Plotly.Plots.resize(target);
  }
});

const arrivals = new IntersectionObserver(
  (entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      arrivals.unobserve(target);
      draw(target);
    }
  },
  { rootMargin: "100px" },
);

export function drawAll(within) {
  for (const plot of within.querySelectorAll(".plot[data-figure]")) plot.data ? draw(plot) : arrivals.observe(plot);
}

// Moves the drawn figures into a section's replacement, with their new data, so that they keep their zoom.
export function carryOver(section, fresh) {
  for (const plot of section.querySelectorAll(".plot[data-figure]")) {
    const next = fresh.querySelector(`#${plot.id}`);
    if (next) {
      plot.dataset.figure = next.dataset.figure;
      plot.ariaLabel = next.ariaLabel;
      next.replaceWith(plot);
    } else {
      for (const observer of [resizes, arrivals]) observer.unobserve(plot);
      if (plot.data) Plotly.purge(plot);
    }
  }
}
