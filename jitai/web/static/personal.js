// Offers the phone's time zone if it differs from the selected one.
const suggestionButton = document.getElementById("device-time-zone");
const timeZoneSelect = document.querySelector("[name=timezone]");
const deviceTimeZone = Intl.DateTimeFormat().resolvedOptions().timeZone;

if (
  timeZoneSelect &&
  timeZoneSelect.value !== deviceTimeZone &&
  [...timeZoneSelect.options].some((option) => option.value === deviceTimeZone)
) {
  suggestionButton.hidden = false;
  suggestionButton.lastElementChild.textContent = deviceTimeZone;
  suggestionButton.onclick = () => {
    timeZoneSelect.value = deviceTimeZone;
    timeZoneSelect.focus();
    suggestionButton.hidden = true;
  };
}
