// Defines the global `postDraft`. Pages import this file as a module, and the service worker
// loads it as a classic script, so it cannot use `export`.

/** Post a draft and return jitai's reply. Throws on a response from a proxy or captive portal. */
self.postDraft = async ({ url, answers, seconds, partial, once, startedAt, answeredAt }) => {
  const getAgeSeconds = (timestamp) => Math.max(0, Date.now() - timestamp) / 1000;
  const response = await fetch(url, {
    method: "POST",
    keepalive: true,
    signal: AbortSignal.timeout?.(10_000),
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({
      answers,
      seconds,
      partial,
      for_safety: once,
      started_ago: getAgeSeconds(startedAt),
      answered_ago: getAgeSeconds(answeredAt),
    }),
  });
  const reply = await response.json();
  const isRecognizedByStatus = {
    200: typeof reply.complete === "boolean",
    404: reply.gone === true,
    422: reply.problems,
  };
  if (!isRecognizedByStatus[response.status]) {
    throw new Error(`Unrecognized response with status ${response.status}`);
  }
  return reply;
};
