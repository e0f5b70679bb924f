// Posts the form of a new job, previews its workload, and puts each mistake beside its field.
import { send, showError } from "./requests.js";

const TYPING_PAUSE_MS = 400;
const form = document.getElementById("new");
const button = form.querySelector("button");
const preview = document.getElementById("preview");
const MOST_BYTES = Number(form.dataset.mostBytes);
let previewedFile; // the content that the preview shows or is being made from
let latestPreview = 0;
let typing;
let pointerUp = Promise.resolve();

class FieldError extends Error {
  constructor(field, message) {
    super(message);
    this.field = field;
  }
}

function encoded(file, field) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, data: reader.result.split("base64,")[1] ?? "" });
    reader.onerror = () => reject(new FieldError(field, `${file.name} has changed or gone; choose it again`));
    reader.readAsDataURL(file);
  });
}

async function readForm() {
  const body = { op: form.dataset.op, fields: {} };
  for (const { name, type, files, value } of form.querySelectorAll("[name]")) {
    if (type !== "file") body.fields[name] = value;
    else if ([...files].reduce((sum, file) => sum + file.size, 0) > MOST_BYTES)
      throw new FieldError(name, `larger than the limit of ${MOST_BYTES / 2 ** 20} MiB for an upload`);
    else body[name] = await Promise.all([...files].map((file) => encoded(file, name)));
  }
  return body;
}

function showMistakes({ mistakes = {}, error }) {
  if (error?.field) mistakes = { [error.field]: error.message };
  for (const note of form.querySelectorAll(".mistake")) {
    const name = note.id.slice("mistake-".length);
    note.textContent = mistakes[name] ?? "";
    document.getElementById(`field-${name}`)?.setAttribute("aria-invalid", name in mistakes);
  }
  if (error && !error.field) showError(document.getElementById("mistake-form"), error);
}

async function fetchPreview() {
  const body = await readForm();
  previewedFile = body.workload[0].data;
  const reply = await send("/new/preview", "POST", JSON.stringify(body));
  return reply.headers.get("content-type").startsWith("text/html") ? { html: await reply.text() } : reply.json();
}

async function showPreview() {
  const request = ++latestPreview;
  preview.hidden = !form.elements.workload.files.length;
  if (preview.hidden) return;
  preview.ariaBusy = "true";
  const answer = await fetchPreview().catch((error) => ({ error }));
  await pointerUp; // what moves under a pressed pointer loses the click
  if (request !== latestPreview) return;
  showMistakes(answer);
  preview.innerHTML = answer.html ?? "There is nothing to preview until the mistake is mended."; // the template escapes the file's text
  preview.ariaBusy = null;
}

async function queue() {
  const body = await readForm();
  if (body.workload?.length && previewedFile !== undefined && body.workload[0].data !== previewedFile) {
    await showPreview();
    return { mistakes: { form: "The file has changed since its preview. Check the new preview, then press Tune again." } };
  }
  return (await send("/new", "POST", JSON.stringify(body))).json();
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  button.disabled = true;
  const answer = await queue().catch((error) => ({ error }));
  if (answer.location) location.assign(answer.location);
  else button.disabled = false;
  showMistakes(answer);
  form.querySelector('[aria-invalid="true"]')?.focus();
});
addEventListener("pointerdown", () => {
  pointerUp = new Promise((resolve) => {
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => setTimeout(resolve), { once: true });
  });
});

if (preview) {
  // Choosing a file of the same name again, as after mending it, gives `cancel` and no `change`.
  for (const type of ["change", "cancel"]) form.addEventListener(type, ({ target }) => target.files && showPreview());
  form.querySelector("[data-previewed]").addEventListener("input", ({ target }) => {
    if (target.files || target.name === "name") return;
    clearTimeout(typing);
    preview.ariaBusy = "true";
    typing = setTimeout(showPreview, TYPING_PAUSE_MS);
  });
  addEventListener("pageshow", showPreview);
}
