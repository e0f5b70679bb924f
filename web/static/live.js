// Keeps a page in step with its URL and with the service, by fetching it again and swapping the sections that changed.
import { carryOver, drawAll } from "./figures.js";
import { send, showError } from "./requests.js";

const REFRESH_MS = 1500;
const REST_FACTOR = 5; // a slow page is fetched less often, so that watching it does not load the service
const FOCUSABLE = "a, button, summary, input, select";
const root = document.documentElement;
const main = document.querySelector("main");
const alert = document.getElementById("alert");
const paused = document.getElementById("paused");
const sections = (page) => [...page.querySelectorAll(":scope > section")];
const served = new Map(sections(main).map((section) => [section.id, section.outerHTML]));
let latestRequest = 0;
let shownQuery = location.search;
let unreachable = false;

// Text that was typed and not yet applied outlives its field, unless the address has given the field a new value.
function keepTyped(section, fresh) {
  for (const { id, value, defaultValue } of section.querySelectorAll("input[id]")) {
    const next = fresh.querySelector(`#${id}`);
    if (next?.defaultValue === defaultValue) next.value = value;
  }
}

function swap(section, fresh) {
  const active = document.activeElement;
  const place = [...section.querySelectorAll(FOCUSABLE)].indexOf(active);
  const scrolled = [...section.querySelectorAll(".scroll")].map((each) => each.scrollLeft);
  for (const { id } of section.querySelectorAll("details[id][open]")) fresh.querySelector(`#${id}`)?.setAttribute("open", "");
  keepTyped(section, fresh);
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

// Gives what the reader is doing in a section, which an update would disturb.
function inUse(section) {
  const selection = getSelection();
  if (section.querySelector("input:focus, select:focus")) return "while you are in its form";
  if (!selection.isCollapsed && selection.containsNode(section, true)) return "while its text is selected";
  return section.querySelector(":active") && "while the pointer is pressed";
}

// An update that the reader did not ask for leaves out the sections that are in use, and says so.
async function refresh(asked) {
  const request = ++latestRequest;
  const reply = await fetch(location.href, { headers: { accept: "text/html" } }).catch(() => null);
  const text = await reply?.text().catch(() => null);
  if (request !== latestRequest) return;
  if (!text || reply.status >= 500) {
    unreachable = true;
    return showError(alert, new Error("The service is not answering, so this page may be out of date."));
  }
  if (!reply.ok || reply.redirected) return location.reload(); // to the refusal, or to the login
  if (unreachable || asked) alert.hidden = true;
  unreachable = false;
  const page = new DOMParser().parseFromString(text, "text/html").querySelector("main");
  let spared = null;
  for (const fresh of sections(page).filter((each) => served.get(each.id) !== each.outerHTML)) {
    const section = document.getElementById(fresh.id);
    if (!asked && inUse(section)) {
      spared = inUse(section);
    } else {
      served.set(fresh.id, fresh.outerHTML);
      swap(section, fresh);
    }
  }
  paused.hidden = !spared;
  paused.textContent = spared && `Part of this page is not updated ${spared}.`;
  main.dataset.live = spared ? "yes" : page.dataset.live;
}

async function follow() {
  let took_ms = 0;
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, Math.max(REFRESH_MS, REST_FACTOR * took_ms)));
    const began = performance.now();
    if (main.dataset.live === "yes" && !document.hidden && !main.ariaBusy) await refresh(false);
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

async function post({ post: address, method = "POST", body, then: next }) {
  const answer = await (await send(address, method, body)).json();
  if (next) location.assign(next.replace("{id}", answer.id));
  else await refresh(true);
}

async function download({ download: address }) {
  const reply = await send(address);
  const href = URL.createObjectURL(await reply.blob());
  const [, name] = reply.headers.get("content-disposition").split('"');
  Object.assign(document.createElement("a"), { href, download: name }).click();
}

// Does a button's work, which its `data-` attributes describe, and shows that it is at work.
async function run(button, work) {
  const { dataset, textContent: label } = button;
  if (dataset.confirm && !confirm(dataset.confirm)) return;
  alert.hidden = true;
  Object.assign(button, { disabled: true, textContent: dataset.busy ?? label });
  await work(dataset).catch((error) => showError(alert, error));
  Object.assign(button, { disabled: false, textContent: label });
}

async function copy(button) {
  getSelection().selectAllChildren(button.closest(".snippet").querySelector("pre"));
  document.execCommand("copy"); // `navigator.clipboard` is absent over plain HTTP, which is usual inside a cluster
  getSelection().removeAllRanges();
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
  if (target.matches("[data-post]")) run(target, post);
  if (target.matches("[data-download]")) run(target, download);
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
addEventListener("pageshow", ({ persisted }) => persisted && location.reload()); // it may have been left by Log out
addEventListener("popstate", () => location.search !== shownQuery && show());
document.getElementById("theme").addEventListener("click", () => {
  root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
  drawAll(main);
});

drawAll(main);
follow();
