// Follows a job. When the job ends, reloading the page shows the result.

const WAITING = "Waiting for its turn. After the very first start, that takes about a minute.";

export function follow(card) {
  const stage = card.querySelector("[data-stage]");
  const events = new EventSource(`/jobs/${card.dataset.id}/events`);

  events.addEventListener("message", ({ data }) => {
    const job = JSON.parse(data);
    if (job.finished_at) {
      events.close();
      location.reload();
      return;
    }
    const doing = job.stage || "starting";
    const text = job.status === "queued" ? WAITING : `${doing[0].toUpperCase()}${doing.slice(1)}.`;
    if (stage.textContent !== text) stage.textContent = text;
    card.querySelector("progress").value = job.progress;
    card.querySelector("[data-percent]").textContent = `${Math.floor(100 * job.progress)}%`;
  });
  events.addEventListener("error", () => {
    const next = events.readyState === EventSource.CLOSED ? "Reload the page." : "Trying again…";
    stage.textContent = `The service is out of reach. ${next}`;
  });
}
