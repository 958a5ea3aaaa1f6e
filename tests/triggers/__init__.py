"""Schedules, topics, and the webhook's news of tasks."""
