// Polls the health endpoint, so that an open page shows the current health problems.
const HEALTH_POLL_INTERVAL_MS = 15_000;

/** Fetch /healthz and update the notice. A failed request leaves the notice unchanged. */
async function refreshHealthNotice() {
  const signal = AbortSignal.timeout(HEALTH_POLL_INTERVAL_MS);
  const health = await fetch("/healthz", { signal })
    .then((response) => response.json())
    .catch(() => null);
  if (!health?.problems) return;
  const healthNotice = document.getElementById("health-problems");
  const text = health.problems.join(" ");
  // Assigning the same text again would make screen readers repeat it.
  if (healthNotice.firstChild.textContent !== text) healthNotice.firstChild.textContent = text;
  healthNotice.hidden = !text;
}

setInterval(refreshHealthNotice, HEALTH_POLL_INTERVAL_MS);
