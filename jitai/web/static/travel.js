// Shows the server's offer to change time zone if the phone's UTC offset differs from the
// participant's. Open pages of release 0.2.0 import this file by name.
const deviceTimeZone = Intl.DateTimeFormat().resolvedOptions().timeZone;

fetch(`${location.pathname}/zone?${new URLSearchParams({ zone: deviceTimeZone })}`)
  .then(async (response) => {
    if (response.ok) document.getElementById("travel").innerHTML = await response.text();
  })
  .catch(() => {}); // Without a connection, no offer is shown.
