"""Enrolment, consent, contact details, status and the prompt plan of participants."""
