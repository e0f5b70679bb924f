// Draws the figures, and keeps a live page fresh by fetching it again and swapping the sections that changed.
const REFRESH_MS = 1500;
const root = document.documentElement;
const main = document.querySelector("main");
const served = new Map([...main.querySelectorAll(":scope > section")].map((section) => [section.id, section.outerHTML]));

function draw(section) {
  const style = getComputedStyle(root);
  const figure = JSON.parse(section.dataset.figure, (key, value) =>
    /color$/.test(key) ? style.getPropertyValue(value.slice("var(".length, -1)).trim() : value,
  );
  const options = { responsive: true, displayModeBar: false };
  Plotly.react(section.querySelector(".plot"), figure.data, figure.layout, options);
}

function update(section, fresh) {
  if (section.dataset.figure && fresh.dataset.figure) {
    section.dataset.figure = fresh.dataset.figure; // in place, which keeps the zoom
    return draw(section);
  }
  const focusable = "a, button, summary";
  const focused = [...section.querySelectorAll(focusable)].indexOf(document.activeElement);
  for (const { id } of section.querySelectorAll("details[open]")) fresh.querySelector(`#${id}`)?.setAttribute("open", "");
  section.replaceWith(fresh);
  fresh.querySelectorAll(focusable)[focused]?.focus({ preventScroll: true });
  if (fresh.dataset.figure) draw(fresh);
}

async function refresh() {
  const reply = await fetch(location.href).catch(() => null);
  const text = reply?.ok && (await reply.text().catch(() => null));
  document.getElementById("offline").hidden = Boolean(text);
  if (!text) return;
  const page = new DOMParser().parseFromString(text, "text/html").querySelector("main");
  main.dataset.live = page.dataset.live;
  for (const fresh of page.querySelectorAll(":scope > section")) {
    if (served.get(fresh.id) === fresh.outerHTML) continue;
    served.set(fresh.id, fresh.outerHTML);
    update(document.getElementById(fresh.id), fresh);
  }
}

async function follow() {
  while (main.dataset.live === "yes") {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
    if (!document.hidden && getSelection().isCollapsed) await refresh();
  }
}

main.addEventListener("click", async ({ target }) => {
  if (!target.dataset.post) return;
  await fetch(target.dataset.post, { method: "POST" }).catch(() => null);
  await refresh();
});

document.getElementById("theme").addEventListener("click", () => {
  root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
  main.querySelectorAll("[data-figure]").forEach(draw);
});

main.querySelectorAll("[data-figure]").forEach(draw);
follow();
