// Sends the form that prunes old trials, and follows the service's cursor to the end.
import { send, showError } from "./requests.js";

const form = document.getElementById("prune");
const status = document.getElementById("pruned");
const counted = (count, thing) => `${count.toLocaleString("en")} ${thing}${count === 1 ? "" : "s"}`;

async function prune(days, dryRun) {
  const total = { jobs: 0, trials: 0, sample_sets: 0 };
  for (let cursor = 0; cursor !== null; ) {
    const body = JSON.stringify({ older_than_days: days, dry_run: dryRun, cursor });
    const answer = await (await send("/api/v1/prunes", "POST", body)).json();
    for (const name in total) total[name] += answer[name];
    cursor = answer.next_cursor;
    status.textContent = `${counted(total.trials, "trial")} so far…`;
  }
  const lost = `${counted(total.trials, "trial")} and the samples of ${counted(total.sample_sets, "former finalist")}`;
  return `${dryRun ? "Would drop" : "Dropped"} ${lost}, from ${counted(total.jobs, "job")}.`;
}

form?.addEventListener("submit", async (event) => {
  event.preventDefault();
  const [days, dryRun] = [form.days.valueAsNumber, event.submitter.value === "count"];
  if (!dryRun && !confirm(`Drop the losing trials of jobs older than ${counted(days, "day")}? This cannot be undone.`)) return;
  form.inert = true;
  await prune(days, dryRun).then((summary) => (status.textContent = summary), (error) => showError(status, error));
  form.inert = false;
});
