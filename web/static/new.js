// Posts the form of a new job, previews its workload, and puts each mistake beside its field.
const form = document.getElementById("new");
const preview = document.getElementById("preview");
const MOST_BYTES = Number(form.dataset.mostBytes);

function encoded(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, data: reader.result.split("base64,")[1] ?? "" });
    reader.onerror = () => reject(new Error(`${file.name} has changed or gone; choose it again`));
    reader.readAsDataURL(file);
  });
}

function showMistakes(mistakes) {
  for (const note of form.querySelectorAll(".mistake")) {
    const name = note.id.slice("mistake-".length);
    note.textContent = mistakes[name] ?? "";
    document.getElementById(`field-${name}`)?.setAttribute("aria-invalid", name in mistakes);
  }
}

// Gives the mistakes, the new job's location or the preview's HTML.
async function send(address) {
  const body = { op: form.dataset.op, fields: {} };
  try {
    for (const { name, type, files, value } of form.querySelectorAll("[name]")) {
      if (type !== "file") body.fields[name] = value;
      else if ([...files].reduce((sum, file) => sum + file.size, 0) > MOST_BYTES)
        return { mistakes: { [name]: `larger than the limit of ${MOST_BYTES / 2 ** 20} MiB for an upload` } };
      else body[name] = await Promise.all([...files].map(encoded));
    }
    const headers = { "content-type": "application/json" };
    const reply = await fetch(address, { method: "POST", headers, body: JSON.stringify(body) });
    if (reply.headers.get("content-type").startsWith("text/html")) return { html: await reply.text() };
    const answer = await reply.json();
    return answer.error ? { mistakes: { form: answer.error.message } } : answer;
  } catch (error) {
    return { mistakes: { form: `Nothing came back: ${error.message}` } };
  }
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const button = form.querySelector("button");
  button.disabled = true;
  const answer = await send("/new");
  if (answer.location) location.assign(answer.location);
  else button.disabled = false;
  showMistakes(answer.mistakes ?? {});
  form.querySelector('[aria-invalid="true"]')?.focus();
});
addEventListener("pageshow", ({ persisted }) => persisted && (form.querySelector("button").disabled = false));

let latestPreview = 0;
form.querySelector("[data-previewed]")?.addEventListener("change", async ({ target }) => {
  if (target.name === "name" || !form.elements.workload.files.length) return;
  const request = ++latestPreview;
  preview.textContent = "Reading…";
  const { mistakes = {}, html = "" } = await send("/new/preview");
  if (request !== latestPreview) return;
  showMistakes(mistakes);
  preview.innerHTML = html; // one of the service's templates, which escape the file's text
});
