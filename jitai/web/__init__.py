"""The HTTP layer: participant pages, the staff console, the REST API and Twilio's webhooks."""
