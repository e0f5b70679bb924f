// Keeps a page in step with its URL and with the service, by fetching it again and swapping the sections that changed.
import { carryOver, drawAll } from "./figures.js";

const REFRESH_MS = 1500;
const REST_FACTOR = 5; // a slow page is fetched less often, so that watching it does not load the service
const FOCUSABLE = "a, button, summary, input, select";
const root = document.documentElement;
const main = document.querySelector("main");
const alert = document.getElementById("alert");
const sections = (page) => [...page.querySelectorAll(":scope > section")];
const served = new Map(sections(main).map((section) => [section.id, section.outerHTML]));
let latestRequest = 0;
let shownQuery = location.search;

function say(message) {
  alert.textContent = message;
  alert.hidden = !message;
}

function swap(section, fresh) {
  const active = document.activeElement;
  const place = [...section.querySelectorAll(FOCUSABLE)].indexOf(active);
  const scrolled = [...section.querySelectorAll(".scroll")].map((each) => each.scrollLeft);
  for (const { id } of section.querySelectorAll("details[id][open]")) fresh.querySelector(`#${id}`)?.setAttribute("open", "");
  section.before(fresh);
  carryOver(section, fresh);
  section.remove();
  fresh.querySelectorAll(".scroll").forEach((each, index) => (each.scrollLeft = scrolled[index] ?? 0));
  if (place >= 0) {
    const candidates = [...fresh.querySelectorAll(FOCUSABLE)];
    const same = candidates.find((each) => (active.id ? each.id === active.id : each.text && each.text === active.text));
    (same ?? candidates[place])?.focus({ preventScroll: true });
  }
  drawAll(fresh);
}

// What the reader did not ask for spares a section in which they are typing or dragging, until they are done.
async function refresh(asked) {
  const request = ++latestRequest;
  const reply = await fetch(location.href, { headers: { accept: "text/html" } }).catch(() => null);
  const text = await reply?.text().catch(() => null);
  if (request !== latestRequest) return;
  if (!text || reply.status >= 500) return say("The service is not answering, so this page may be out of date.");
  if (!reply.ok || reply.redirected) return location.reload(); // to the refusal, or to the login
  say("");
  const page = new DOMParser().parseFromString(text, "text/html").querySelector("main");
  let spared = false;
  for (const fresh of sections(page).filter((each) => served.get(each.id) !== each.outerHTML)) {
    const section = document.getElementById(fresh.id);
    if (!asked && section.querySelector("input:focus, select:focus, :active")) {
      spared = true;
    } else {
      served.set(fresh.id, fresh.outerHTML);
      swap(section, fresh);
    }
  }
  main.dataset.live = spared ? "yes" : page.dataset.live;
}

async function follow() {
  let took_ms = 0;
  while (main.dataset.live === "yes") {
    await new Promise((resolve) => setTimeout(resolve, Math.max(REFRESH_MS, REST_FACTOR * took_ms)));
    const began = performance.now();
    if (!document.hidden && getSelection().isCollapsed && !main.ariaBusy) await refresh(false);
    took_ms = performance.now() - began;
  }
}

async function show() {
  shownQuery = location.search;
  main.ariaBusy = "true";
  await refresh(true);
  main.ariaBusy = null;
}

async function go(address) {
  history.pushState(null, "", address);
  await show();
  const target = new URL(address, location).hash.slice(1);
  if (target) document.getElementById(target).scrollIntoView();
}

// A form marked `data-view` changes its own part of the query, and leaves the rest.
function apply(form) {
  const query = new URLSearchParams(location.search);
  for (const [name, value] of [...new FormData(form), ["page", ""]]) value ? query.set(name, value) : query.delete(name);
  go(`?${query}`);
}

async function act({ post, method = "POST", confirm: question, then: next }) {
  if (question && !confirm(question)) return;
  const reply = await fetch(post, { method }).catch(() => null);
  if (reply?.ok && next) return location.assign(next.replace("{id}", (await reply.json()).id));
  await refresh(true);
  if (reply && !reply.ok) say((await reply.json()).error.message);
}

async function copy(button) {
  getSelection().selectAllChildren(button.closest(".snippet").querySelector("pre"));
  document.execCommand("copy"); // `navigator.clipboard` is absent over plain HTTP, which is usual inside a cluster
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), REFRESH_MS);
}

main.addEventListener("click", (event) => {
  const { target } = event;
  const link = target.closest('a[href^="?"]');
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    go(link.getAttribute("href"));
  }
  if (target.matches("[data-post]")) act(target.dataset);
  if (target.matches("[data-copy]")) copy(target);
});
main.addEventListener("change", ({ target }) => {
  if (target.matches("form[data-view] select")) apply(target.form);
});
main.addEventListener("submit", (event) => {
  if (!event.target.matches("[data-view]")) return;
  event.preventDefault();
  apply(event.target);
});
addEventListener("popstate", () => location.search !== shownQuery && show());
document.getElementById("theme").addEventListener("click", () => {
  root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
  drawAll(main);
});

drawAll(main);
follow();
