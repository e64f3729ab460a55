"""Telling people: the operator by a webhook, and a job's owner by mail."""
